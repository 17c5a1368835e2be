"""Each library's completed copies of some samples, with its default settings."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import pandas as pd

from bench.rscript import run_r

OURS, PLAIN = "gpuimpute", "gpuimpute-unscreened"
# mice's defaults. We run ours, and our first copies are compared with the peers'.
COPIES = 5
SWEEPS = 5

Samples = Mapping[int, pd.DataFrame]  # by repeat, which is also the seed
Imputer = Callable[[Samples], Iterator[list[pd.DataFrame]]]

_MICE = """
lapply(unname(split(frame[-1], frame[[1]])[as.character(unique(frame[[1]]))]), function(rows) {{
  seed <- frame[rownames(rows)[1], 1]
  run <- mice::mice(rows, m = {m}, maxit = {sweeps}, method = {method}, seed = seed, print = FALSE)
  lapply(seq_len({m}), function(copy) lapply(mice::complete(run, copy), as.numeric))
}})
"""


def ours(samples: Samples, **options: Any) -> Iterator[list[pd.DataFrame]]:
    import gpuimpute as gi

    for repeat, sample in samples.items():
        with warnings.catch_warnings(action="ignore"):
            imputation = gi.impute(sample, seed=repeat, progress=False, **options)
        yield list(imputation)


def mice(samples: Samples, method: str = "NULL") -> Iterator[list[pd.DataFrame]]:
    stacked = pd.concat(samples, names=["sample", None]).reset_index(0)
    script = _MICE.format(m=COPIES, sweeps=SWEEPS, method=method)
    for sample, copies in zip(samples.values(), run_r(script, stacked).require(), strict=True):
        yield [_from_r(copy, sample) for copy in copies]


def miceforest(samples: Samples) -> Iterator[list[pd.DataFrame]]:
    from miceforest import ImputationKernel

    for repeat, sample in samples.items():
        with warnings.catch_warnings(action="ignore"):
            kernel = ImputationKernel(
                sample, num_datasets=COPIES, save_all_iterations_data=False, random_state=repeat
            )
            kernel.mice(SWEEPS)
        yield [kernel.complete_data(copy) for copy in range(COPIES)]


def _from_r(columns: Mapping[str, list[float]], like: pd.DataFrame) -> pd.DataFrame:
    """R gives a factor as its codes, from 1."""
    copy = pd.DataFrame(columns, columns=like.columns, dtype=float)
    for name, dtype in like.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype):
            copy[name] = pd.Categorical.from_codes(copy[name].astype(int) - 1, dtype=dtype)
    return copy


PEERS: dict[str, Imputer] = {
    "mice": mice,
    "mice-cart": partial(mice, method="'cart'"),
    "miceforest": miceforest,
}
