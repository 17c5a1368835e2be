"""Simulated tables of the awkward shapes that real ones have, by their number of rows."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from gpuimpute import datasets


def many_levels(rows: int) -> pd.DataFrame:
    """Twelve questions, an incomplete factor of 500 uneven levels, and a complete one of 600."""
    rng = np.random.default_rng(0)
    job = pd.Series(rng.zipf(1.2, rows) % 500, dtype="category").mask(rng.random(rows) < 0.1)
    town = pd.Categorical(rng.integers(600, size=rows))
    return datasets.mixed(rows).frame.iloc[:, :12].assign(job=job, town=town)


def many_columns(rows: int) -> pd.DataFrame:
    """A column for every three rows: numbers, and ordinal and nominal answers, 10% missing."""
    rng, count = np.random.default_rng(0), rows // 3
    traits = rng.normal(size=(rows, 10)) @ rng.normal(size=(10, count)) / 3
    frame = pd.DataFrame(traits + rng.normal(size=traits.shape))
    for name in range(0, count, 2):
        frame[name] = pd.cut(
            frame[name], [-99, -1, 0, 1, 99], labels=[*"abcd"], ordered=name % 4 == 0
        )
    return frame.mask(rng.random(frame.shape) < 0.1)


def mostly_missing(rows: int) -> pd.DataFrame:
    """Twenty questions, 90% missing."""
    whole = datasets.mixed(rows).complete.iloc[:, :20]
    return whole.mask(np.random.default_rng(0).random(whole.shape) < 0.9)


HARD: dict[str, Callable[[int], pd.DataFrame]] = {
    table.__name__: table for table in (many_levels, many_columns, mostly_missing)
}
