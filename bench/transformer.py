"""`gi.Imputer` beside scikit-learn's IterativeImputer, and saving a run beside pickle.

python -m bench.transformer [--device cuda] [--quick]
"""

import argparse
import pickle
import sys
import tempfile
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from threadpoolctl import threadpool_limits

import gpuimpute as gi
from bench.machine import describe_machine
from bench.options import add_run_options, default_threads
from bench.report import Row, Target, exit_code, write_report
from bench.timing import best_of, timed

SHAPES = (("numeric", 2_000), ("numeric", 20_000), ("mixed", 20_000), ("narhs", 20_000))
SINGLE_ROWS = 20
STAGES = ("fit", "transform", "one row")


def as_numbers(frame: pd.DataFrame) -> pd.DataFrame:
    """Categories as codes, which is how people give them to IterativeImputer."""
    labelled = frame.select_dtypes("category")
    return frame.assign(**{name: c.cat.codes.where(c.notna()) for name, c in labelled.items()})


def measure(imputer: Any, train: pd.DataFrame, test: pd.DataFrame, clock: Any) -> dict[str, Any]:
    """Seconds by stage, and the filled test rows. Single rows are those with a gap."""
    imputer.set_output(transform="pandas")
    fit = timed(partial(imputer.fit, train))[1]
    filled, many = timed(partial(imputer.transform, test))
    singles = [test.iloc[[at]] for at in np.flatnonzero(test.isna().any(axis=1))[:SINGLE_ROWS]]
    one = timed(lambda: [imputer.transform(row) for row in singles])[1]
    seconds = clock(fit), clock(many), clock(one) / len(singles)
    return dict(zip(STAGES, seconds, strict=True)) | {"filled": filled}


def errors(filled: pd.DataFrame, test: pd.DataFrame, truth: pd.DataFrame) -> Row:
    """RMSE in SDs over the numbers' gaps, and the share of right levels, after rounding."""
    labelled = truth.select_dtypes("category").columns
    true = as_numbers(truth)
    off = (as_numbers(filled) - true).where(test.isna())
    numbers = (off / true.std()).drop(columns=labelled).stack().dropna()
    levels = off[labelled].stack().dropna()
    return {
        "RMSE in SDs": float(np.sqrt((numbers**2).mean())) if len(numbers) else None,
        "accuracy": float((levels.abs() < 0.5).mean()) if len(levels) else None,
    }


def saving(rows: int, device: str, clock: Any) -> list[Row]:
    imp = gi.impute(gi.datasets.narhs(rows).frame, 20, 1, seed=0, device=device, progress=False)
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "run.gpuimpute"), Path(folder, "run.pickle")
        ways = {
            "save and load": (ours, lambda: imp.save(ours), lambda: gi.load(ours, device)),
            "pickle": (
                theirs,
                lambda: theirs.write_bytes(pickle.dumps(imp, protocol=5)),
                lambda: pickle.loads(theirs.read_bytes()),
            ),
        }
        return [
            {"rows": rows, "way": way, "write s": clock(best_of(write))}
            | {"read s": clock(best_of(read)), "MiB": path.stat().st_size / 2**20}
            for way, (path, write, read) in ways.items()
        ]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.transformer", description=__doc__)
    add_run_options(parser, time_limit=600)
    given = parser.parse_args(arguments)
    threads = given.threads or default_threads(given.device)
    torch.set_num_threads(threads)

    def clock(timing: Any) -> float:
        return timing.seconds(threads, given.device)

    rows: list[Row] = []
    targets = []
    with threadpool_limits(threads), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, size in (("tiny", 200),) if given.quick else SHAPES:
            survey = getattr(gi.datasets, name)(2 * size)
            train, test = survey.frame[:size], survey.frame[size:]
            ours = gi.Imputer(random_state=0, device=given.device)
            ours.fit(train).transform(train[:200])  # loads the kernels
            found = {
                "gi.Imputer": measure(ours, train, test, clock),
                "IterativeImputer": measure(
                    IterativeImputer(random_state=0), as_numbers(train), as_numbers(test), clock
                ),
            }
            shape = f"{name} {size:,} × {train.shape[1]}"
            for tool, result in found.items():
                times = {f"{stage} s": result[stage] for stage in STAGES}
                quality = errors(result["filled"], test, survey.complete[size:])
                rows.append({"shape": shape, "tool": tool, **times, **quality})
            for stage in STAGES:
                ratio = found["IterativeImputer"][stage] / found["gi.Imputer"][stage]
                targets.append(Target(f"{shape}, {stage}", ratio, at_least=2, unit="×"))
        sizes = (500,) if given.quick else (100_000, 1_000_000)
        saved = [row for size in sizes for row in saving(size, given.device, clock)]
    tables = {"Filling as many new rows as were fitted": rows, "Saving narhs, m = 20": saved}
    machine = describe_machine(given.device, ["scikit-learn"])
    name = f"transformer-{torch.device(given.device).type}"
    print(write_report(name, machine, tables, targets, folder=given.output))
    return exit_code(targets)


if __name__ == "__main__":
    sys.exit(main())
