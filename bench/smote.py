"""SMOTE beside imbalanced-learn's samplers: `python -m bench.smote`.

Each run doubles the rare class of a simulated survey, in a process of its own.
"""

import argparse
import sys
from typing import Any

import pandas as pd

import gpuimpute as gi
from bench.machine import describe_machine
from bench.options import add_run_options, default_threads
from bench.processes import peak_gib, run_fresh
from bench.report import Row, Target, exit_code, write_report
from bench.timing import Timing, best_of

# The peer that suits the columns, the rare rows, and the least speed-up; None runs ours alone.
CASES = (
    ("SMOTEN", 1_400, 5),
    ("SMOTEN", 10_000, 30),
    ("SMOTEN", 200_000, None),
    ("SMOTENC", 10_000, 2),
    ("SMOTE", 1_000, 2),
    ("SMOTE", 10_000, 2),
)
_QUICK_SHRINK = 20


def table(peer: str, rare: int) -> tuple[pd.DataFrame, pd.Series]:
    """Categories, mixed columns or numbers, with three common rows for each rare one."""
    if peer == "SMOTE":
        frame = gi.datasets.numeric(4 * rare).complete
        score = frame.pop("wellbeing")
    else:
        frame = gi.datasets.narhs(4 * rare).complete
        score = frame.pop("hiv").cat.codes + frame["sex_last_year"].cat.codes / 4
        score += pd.Series(range(len(frame))) * 0.618 % 1
    if peer == "SMOTEN":
        frame = frame.astype("category")
    return frame, score.rank(method="first") > 3 * rare


def measure(peer: str, rare: int, device: str | None) -> tuple[Timing, float]:
    """The time of ours on a device, or with None the peer's, and the GiB beyond the imports."""
    from imblearn import over_sampling

    build: Any = gi.SMOTE if device else getattr(over_sampling, peer)
    own = {"categorical_features": "auto"} if peer == "SMOTENC" else {}
    options = {"random_state": 0, **({"device": device} if device else own)}
    before = peak_gib()
    build(**options).fit_resample(*table(peer, 300))
    sampler, data = build(sampling_strategy=2 / 3, **options), table(peer, rare)
    repeats = 3 if rare * (1 if device else 10) < 50_000 else 1
    return best_of(lambda: sampler.fit_resample(*data), repeats), peak_gib() - before


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_run_options(parser, time_limit=300)
    given = parser.parse_args(arguments)
    threads = given.threads or default_threads(given.device)
    limits = {"threads": threads, "time_limit": given.time_limit}
    rows: list[Row] = []
    targets = []
    for peer, rare, least in CASES:
        rare //= _QUICK_SHRINK if given.quick else 1
        timing, gib = run_fresh(measure, peer, rare, given.device, **limits).require()
        seconds = timing.seconds(threads, given.device)
        row = {"peer": peer, "rare rows": rare, "seconds": seconds, "wall": timing.wall, "GiB": gib}
        if least is None:
            targets.append(Target(f"memory with {rare:,} rare rows", gib, at_most=1, unit="GiB"))
        else:
            outcome, ratio = run_fresh(measure, peer, rare, None, **limits), None
            if not outcome.failure:
                theirs, their_gib = outcome.value
                ratio = theirs.seconds(threads) / seconds
                row |= {"peer seconds": theirs.seconds(threads), "peer GiB": their_gib}
            name, note = f"over {peer} with {rare:,} rare rows", outcome.failure or ""
            targets.append(Target(name, ratio, at_least=least, unit="×", note=note))
        print(*row.values(), file=sys.stderr)
        rows.append(row)
    targets = [] if given.quick else targets
    machine = describe_machine(given.device, ["imbalanced-learn"])
    print(write_report("smote", machine, {"Runs": rows}, targets, folder=given.output))
    return exit_code(targets)


if __name__ == "__main__":
    sys.exit(main())
