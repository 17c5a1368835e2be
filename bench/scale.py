"""Check growth with rows, peak memory, small and hard tables, import cost and the GPU targets."""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from math import inf

import pandas as pd

from bench.hard_tables import HARD
from bench.machine import describe_machine
from bench.options import add_run_options, default_threads
from bench.processes import Worker
from bench.report import Row, Target, exit_code, markdown_table, write_report
from bench.speed import adapters
from gpuimpute import datasets

_QUICK_SHRINK = 100
_WARM_UP_ROWS = 2_000
_IMPORT = """
import time, torch, pandas
start = time.process_time()
import gpuimpute
gpuimpute.impute
print(time.process_time() - start)
"""


@dataclass(frozen=True)
class Run:
    """The cost of one `impute` call; infinite where it did not finish."""

    seconds: float = inf
    first_call: float = inf
    peak_gib: float = inf
    failure: str = ""


@dataclass
class Study:
    """Runs simulated surveys in a worker, and keeps a table row for each run."""

    worker: Worker
    device: str
    threads: int
    time_limit: float
    shrink: int = 1
    rows: list[Row] = field(default_factory=list)

    def run(self, shape: str, rows: int, m: int, sweeps: int | None, calls: int = 1) -> Run:
        """The best of `calls` calls. A lone call comes after a small one that loads the kernels."""
        rows = max(rows // self.shrink, min(rows, 500))
        if self.device == "cpu":
            self.worker.close()
        self.worker.call(_prepare, shape, rows, m, sweeps, self.device, calls == 1).require()
        seconds = []
        for _ in range(calls):
            outcome = self.worker.call(adapters.run_prepared, time_limit=self.time_limit)
            if outcome.failure or not outcome.timing:
                break
            seconds.append(outcome.timing.seconds(self.threads, self.device))
        row = {
            "shape": shape,
            "rows": rows,
            "m": m,
            "sweeps": sweeps or outcome.value,
            "seconds": min(seconds, default=None),
            "first call s": seconds[0] if len(seconds) > 1 else None,
            "peak GiB": outcome.peak_gib if self.device == "cpu" else None,
            "peak CUDA GiB": outcome.peak_cuda_gib,
            "failure": outcome.failure,
        }
        self.rows.append(row)
        print(markdown_table([row]), end="\n\n", file=sys.stderr)
        if outcome.failure:
            return Run(failure=outcome.failure)
        return Run(min(seconds), seconds[0], outcome.peak_gib or inf)


def growth(study: Study) -> Iterator[Target]:
    for shape, rows in {"narhs": 42_756, "household": 93_749, "mixed": 50_000}.items():
        small = study.run(shape, rows, m=8, sweeps=10, calls=2)
        large = study.run(shape, 10 * rows, m=8, sweeps=10)
        failure = small.failure or large.failure
        ratio = inf if failure else large.seconds / small.seconds
        yield _at_most(f"{shape}: time for ten times the rows", ratio, 12, "×", failure)


def memory(study: Study) -> Iterator[Target]:
    run = study.run("narhs", 1_000_000, m=20, sweeps=5)
    yield _at_most("narhs, a million rows, m = 20: peak", run.peak_gib, 3, "GiB", run.failure)


def ten_million(study: Study) -> Iterator[Target]:
    run = study.run("narhs", 10_000_000, m=20, sweeps=1)
    yield _at_most("narhs, ten million rows, m = 20: peak", run.peak_gib, 24, "GiB", run.failure)


def hard(study: Study) -> Iterator[Target]:
    for shape, rows, most in [
        ("many_levels", 60_000, 60),
        ("many_columns", 3_000, 120),
        ("mostly_missing", 30_000, 60),
    ]:
        run = study.run(shape, rows, m=5, sweeps=5)
        yield _at_most(
            f"{shape}, {rows:,} rows, m = 5, 5 sweeps", run.seconds, most, "s", run.failure
        )


def tiny(study: Study) -> Iterator[Target]:
    run = study.run("tiny", 500, m=20, sweeps=None, calls=3)
    yield _at_most("500 × 8 with defaults, first call", run.first_call, 1, "s", run.failure)
    yield _at_most("500 × 8 with defaults, repeated", run.seconds, 1, "s", run.failure)


def imports(study: Study) -> Iterator[Target]:
    seconds = min(float(subprocess.check_output([sys.executable, "-c", _IMPORT])) for _ in range(3))
    yield _at_most("importing `impute`, after torch and pandas", seconds, 0.5, "s")


def gpu(study: Study) -> Iterator[Target]:
    for shape, rows, m, sweeps, most in [
        ("narhs", 42_756, 100, 30, 1),
        ("mixed", 10**6, 20, 10, 5),
    ]:
        run = study.run(shape, rows, m, sweeps, calls=2)
        name = f"{shape}, {rows:,} rows, m = {m}, {sweeps} sweeps, on an H100"
        yield _at_most(name, run.seconds, most, "s", run.failure)


_CHECKS: dict[str, Callable[[Study], Iterator[Target]]] = {
    check.__name__: check for check in (imports, tiny, hard, growth, memory, ten_million, gpu)
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.scale", description=__doc__)
    parser.add_argument(
        "--checks", nargs="+", choices=_CHECKS, help="default: gpu with CUDA, else all the others"
    )
    add_run_options(parser, time_limit=1800)
    options = parser.parse_args(arguments)
    device, threads = options.device, options.threads or default_threads(options.device)
    usual = [name for name in _CHECKS if (name == "gpu") == (device != "cpu")]
    name = f"scale-{device.partition(':')[0]}{'-quick' if options.quick else ''}"
    notes = [
        f"Device {device}, threads {threads}; CPU seconds on one CPU thread, else wall seconds.",
        "Peak memory is that of the whole process, with its libraries and the input frame.",
    ]
    if options.quick:
        notes.append(f"A quick run on 1/{_QUICK_SHRINK} of the rows: no target is judged.")

    checked: list[Target] = []
    with Worker(threads) as worker:
        machine = worker.call(describe_machine, device).require()
        shrink = _QUICK_SHRINK if options.quick else 1
        study = Study(worker, device, threads, options.time_limit, shrink)
        for check in options.checks or usual:
            found = list(_CHECKS[check](study))
            checked += [] if options.quick else found
            text = write_report(name, machine, {"Runs": study.rows}, checked, notes, options.output)
    print(text)
    return exit_code(checked)


def _at_most(name: str, value: float, most: float, unit: str, failure: str = "") -> Target:
    return Target(name, value, at_most=most, unit=unit, note=failure)


@cache
def _frame(shape: str, rows: int) -> pd.DataFrame:
    return HARD[shape](rows) if shape in HARD else getattr(datasets, shape)(rows).frame


def _prepare(shape: str, rows: int, m: int, sweeps: int | None, device: str, warm_up: bool) -> None:
    adapter = partial(adapters.gpuimpute, device=device)
    if warm_up:
        adapters.prepare(adapter, _frame(shape, _WARM_UP_ROWS), m, 2)
        adapters.run_prepared()
    adapters.prepare(adapter, _frame(shape, rows), m, sweeps)


if __name__ == "__main__":
    raise SystemExit(main())
