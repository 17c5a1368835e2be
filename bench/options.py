"""Command-line options that benchmarks share."""

import argparse
import os
from pathlib import Path

from bench.report import RESULTS


def add_device_and_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    parser.add_argument("--output", type=Path, default=RESULTS, help="default: results/")


def add_run_options(parser: argparse.ArgumentParser, time_limit: int) -> None:
    add_device_and_output(parser)
    parser.add_argument("--threads", type=positive, help="default: 1 on a CPU, up to 16 with CUDA")
    parser.add_argument(
        "--time-limit",
        type=positive,
        default=time_limit,
        help="seconds for one timed call (default: %(default)s)",
    )
    parser.add_argument("--quick", action="store_true", help="small inputs, to try the command")


def default_threads(device: str) -> int:
    return 1 if device == "cpu" else min(os.cpu_count() or 1, 16)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)
