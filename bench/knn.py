"""The hot decks beside scikit-learn's KNNImputer and R's VIM: `python -m bench.knn`.

The peers fill a table once, so the comparison is with one copy and one sweep.
"""

import argparse
import sys
import warnings
from typing import Any

import numpy as np
import pandas as pd

import gpuimpute as gi
from bench.machine import describe_machine
from bench.options import add_run_options, default_threads
from bench.processes import Outcome, peak_gib, run_fresh
from bench.report import Row, Target, exit_code, write_report
from bench.rscript import r_version, run_r
from bench.timing import Timing, best_of, timed

DECKS = ("knn", "hot_deck", "sequential_hot_deck", "affinity", "propensity")
PARTS = ("sklearn", "vim", "household", "growth")
_QUICK_SHRINK = 20
_WARM_UP_ROWS = 2_000

Cost = tuple[Timing, float]  # and the GiB beyond the imports


def _survey(shape: str, rows: int) -> pd.DataFrame:
    return getattr(gi.datasets, shape)(rows).frame


def ours(shape: str, rows: int, method: Any, m: int, sweeps: int | None, device: str) -> Cost:
    def impute(frame: pd.DataFrame) -> None:
        gi.impute(frame, m, sweeps, 0, device, progress=False, methods=method).complete(0)

    warnings.simplefilter("ignore", gi.ImputationWarning)
    gi.impute  # noqa: B018 (its import is not part of the cost)
    before, frame = peak_gib(), _survey(shape, rows)
    gi.impute(_survey(shape, _WARM_UP_ROWS), 1, 1, device=device, methods=method)
    return best_of(lambda: impute(frame), 2 if m * rows < 200_000 else 1), peak_gib() - before


def scikit_learn(shape: str, rows: int) -> Cost:
    """On level codes, which is the quickest way to run it."""
    from sklearn.impute import KNNImputer

    before, frame = peak_gib(), _survey(shape, rows)
    for name in frame.select_dtypes("category"):
        frame[name] = frame[name].cat.codes.replace(-1, np.nan)
    KNNImputer().fit_transform(frame[:100])
    return timed(lambda: KNNImputer().fit_transform(frame))[1], peak_gib() - before


class Race:
    def __init__(self, given: argparse.Namespace) -> None:
        self.device, self.limit = given.device, given.time_limit
        self.threads = given.threads or default_threads(given.device)
        self.shrink = _QUICK_SHRINK if given.quick else 1
        self.rows: list[Row] = []

    def ours(
        self, shape: str, rows: int, name: str, m: int = 1, sweeps: int | None = 1, **options: Any
    ) -> Row:
        rows, method = rows // self.shrink, gi.methods.BY_NAME[name](**options)
        outcome = run_fresh(
            ours, shape, rows, method, m, sweeps, self.device,
            threads=self.threads, time_limit=self.limit,
        )  # fmt: skip
        label = " ".join([name, *(f"{key}={value}" for key, value in options.items())])
        return self._row(label, shape, rows, outcome.require(), self.device, m=m, sweeps=sweeps)

    def scikit_learn(self, shape: str, rows: int) -> Row:
        rows //= self.shrink
        outcome = run_fresh(scikit_learn, shape, rows, threads=self.threads, time_limit=self.limit)
        return self._peer("KNNImputer", shape, rows, outcome, outcome.value)

    def vim(self, call: str, shape: str, rows: int) -> Row:
        rows //= self.shrink
        outcome = Outcome(failure="VIM is not installed")
        if r_version("VIM"):
            outcome = run_r(
                f"nrow({call})", _survey(shape, rows), setup="library(VIM)",
                threads=self.threads, time_limit=self.limit,
            )  # fmt: skip
        return self._peer(f"VIM {call}", shape, rows, outcome, (outcome.timing, outcome.peak_gib))

    def _peer(self, name: str, shape: str, rows: int, outcome: Outcome, cost: Any) -> Row:
        return self._row(
            name, shape, rows, None if outcome.failure else cost, "cpu", note=outcome.failure
        )

    def _row(
        self, name: str, shape: str, rows: int, cost: Cost | None, device: str, **more: Any
    ) -> Row:
        row = {"method": name, "shape": shape, "rows": rows, **more}
        if cost:
            seconds = cost[0].seconds(self.threads, device)
            row |= {"seconds": seconds, "wall": cost[0].wall, "GiB": cost[1]}
        print(*row.values(), file=sys.stderr)
        self.rows.append(row)
        return row


def _times(name: str, peer: Row, own: Row, least: float) -> Target:
    ratio = peer["seconds"] / own["seconds"] if "seconds" in peer else None
    return Target(name, ratio, at_least=least, unit="×", note=peer["note"] or "")


def run_part(part: str, race: Race) -> list[Target]:
    if part == "sklearn":
        own, peer = race.ours("narhs", 42_756, "knn"), race.scikit_learn("narhs", 42_756)
        race.ours("narhs", 42_756, "knn", importance="equal")
        return [
            _times("k-NN over KNNImputer", peer, own, 10),
            Target("k-NN memory beyond the imports", own["GiB"], at_most=1, unit="GiB"),
        ]
    if part == "vim":
        own, peer = race.ours("narhs", 10_000, "knn"), race.vim("kNN(frame)", "narhs", 10_000)
        deck = race.ours("narhs", 42_756, "sequential_hot_deck", classes="state", order_by="age")
        theirs = race.vim('hotdeck(frame, ord_var="age", domain_var="state")', "narhs", 42_756)
        return [
            _times("k-NN over VIM", peer, own, 50),
            _times("hot deck over VIM", theirs, deck, 2),
        ]
    if part == "household":
        rows = (race.ours("household", 93_749, name, 2, 2) for name in DECKS)
        return [
            Target(f"{r['method']} on household", r["seconds"], at_most=10, unit="s") for r in rows
        ]
    race.ours("narhs", 427_560, "knn")
    race.ours("narhs", 42_756, "knn", 20, None)
    for shape, count in (("tiny", 500), ("mixed", 10_000), ("numeric", 10_000)):
        race.ours(shape, count, "knn")
        race.ours(shape, count, "knn", one_donor=True)
        race.scikit_learn(shape, count)
    return []


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    add_run_options(parser, time_limit=300)
    given = parser.parse_args(arguments)
    race = Race(given)
    targets = [target for part in given.parts for target in run_part(part, race)]
    targets = [] if given.quick else targets
    machine = describe_machine(given.device, ["scikit-learn"], ["VIM"])
    print(write_report("knn", machine, {"Runs": race.rows}, targets, folder=given.output))
    return exit_code(targets)


if __name__ == "__main__":
    sys.exit(main())
