"""`discriminant` on a factor of 300 levels, against known truth: `python -m bench.many_levels`.

The levels' sizes fall as rank^-0.8. Each level has its own shares of the six answers to eight
questions, which are the predictors. 40% of the factor is missing, at random given the first one.
"""

import argparse
import sys
import warnings

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax

import gpuimpute as gi
from bench.machine import describe_machine
from bench.options import add_device_and_output, positive
from bench.report import Row, write_report

LEVELS, QUESTIONS, LARGEST, COPIES = 300, 8, 10, 10
# The SD of the levels' log odds of an answer. "nested" adds a region that is right 19 times in 20.
LEANINGS = {"none": 0.0, "weak": 0.5, "strong": 1.5, "nested": 0.5}
REGIONS = 20


def sample(case: str, rows: int, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """A complete table, and the largest levels' true shares: alone, then with the first answer."""
    sizes = np.arange(1, LEVELS + 1) ** -0.8
    sizes /= sizes.sum()
    level = rng.choice(LEVELS, rows, p=sizes)
    odds = rng.normal(0, LEANINGS[case], (QUESTIONS, LEVELS, 6)) + np.linspace(1, -2, 6)
    answers = (odds[:, level] + rng.gumbel(size=(QUESTIONS, rows, 6))).argmax(2)
    frame = pd.DataFrame(answers.T).add_prefix("q").assign(level=level)
    if case == "nested":
        frame["region"] = np.where(rng.random(rows) < 0.95, level, rng.permutation(level)) % REGIONS
    cells = sizes * softmax(odds[0], axis=1)[:, 0]
    return frame.astype("category"), np.r_[sizes[:LARGEST], cells[:LARGEST]]


def study(case: str, repeats: int, rows: int, device: str = "cpu") -> dict[str, float]:
    covered, (right, agreed, given, lost) = [], np.zeros(4)
    for repeat in range(repeats):
        rng = np.random.default_rng(repeat)
        full, truth = sample(case, rows, rng)
        level, first = full["level"].to_numpy(int), (full["q0"] == 0).to_numpy()
        gaps = rng.random(rows) < np.where(first, 0.5, 0.3)
        frame = full.assign(level=full["level"].mask(gaps))
        imp = gi.impute(frame, COPIES, 1, repeat, device, progress=False, not_asked="impute")
        copies = np.stack([copy["level"].to_numpy(int) for copy in imp])
        largest = copies[..., None] == np.arange(LARGEST)
        shares = np.c_[largest.mean(1), (largest & first[:, None]).mean(1)]
        pooled = gi.pool(estimates=shares, variances=shares * (1 - shares) / rows, df=rows - 1)
        covered.append((pooled.table["conf_low"] <= truth) & (truth <= pooled.table["conf_high"]))
        # No method can give a level that nobody answered.
        known = gaps & np.isin(level, level[~gaps])
        right += (copies == level)[:, known].mean()
        agreed += (copies == np.roll(copies, 1, axis=0))[:, known].mean()
        given += (copies[:, gaps] == 0).mean()
        lost += (level[gaps] == 0).mean()
    coverage = 100 * np.reshape(covered, (repeats, 2, LARGEST)).mean((0, 2))
    return {
        "shares covered, %": round(coverage[0], 1),
        "cells covered, %": round(coverage[1], 1),
        "largest level, imputed / true": round(given / lost, 3),
        "right, %": round(100 * right / repeats, 1),
        "two copies agree, %": round(100 * agreed / repeats, 1),
    }


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=positive, default=40)
    parser.add_argument("--rows", type=positive, default=4000)
    add_device_and_output(parser)
    given = parser.parse_args(arguments)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", gi.ImputationWarning)
    table: list[Row] = [
        {"predictors": case, **study(case, given.repeats, given.rows, given.device)}
        for case in LEANINGS
    ]
    title = f"{given.repeats} samples of {given.rows} rows, with m = {COPIES}"
    machine = describe_machine(given.device)
    print(write_report("many_levels", machine, {title: table}, folder=given.output))
    return 0


if __name__ == "__main__":
    sys.exit(main())
