"""Bias, coverage and width of the pooled intervals, with Monte-Carlo errors."""

import numpy as np
import pandas as pd

from bench.validity.populations import ROWS
from gpuimpute.analysis.rubin import half_width, rubins_rules, share_limits

LEVEL = 0.95


def score(results: np.ndarray, truth: np.ndarray, shares: np.ndarray) -> pd.DataFrame:
    """One row a quantity, from results [repeats, 1 + copies, 2, quantities].

    Bias is the mean distance from the same sample's estimate without gaps, which takes out most
    of the sampling noise. It counts that estimate's standard errors, and width counts its widths.
    Quantities that are `shares` get the intervals that `mean()` gives them.
    """

    def covered(estimate: np.ndarray, reach: np.ndarray) -> np.ndarray:
        symmetric = (estimate - reach, estimate + reach)
        low, high = np.where(shares, share_limits(estimate, reach), symmetric)
        return 100 * ((low <= truth) & (truth <= high)).mean(0)

    whole, whole_variance = results[:, 0, 0], results[:, 0, 1]
    copies = results[:, 1:].swapaxes(0, 1)
    pooled = rubins_rules(copies[:, :, 0], copies[:, :, 1], ROWS - 1)
    reach = half_width(np.sqrt(pooled.total), pooled.df, LEVEL)
    whole_reach = half_width(np.sqrt(whole_variance), np.array(ROWS - 1), LEVEL)
    moved = (pooled.estimate - whole) / np.median(np.sqrt(whole_variance), axis=0)
    coverage = covered(pooled.estimate, reach)
    return pd.DataFrame(
        {
            "truth": truth,
            "repeats": len(results),
            "coverage without gaps": covered(whole, whole_reach),
            "coverage": coverage,
            "coverage error": np.sqrt(coverage * (100 - coverage) / len(results)),
            "bias": moved.mean(0),
            "bias error": moved.std(0, ddof=1) / np.sqrt(len(results)),
            "width": np.median(reach, axis=0) / np.median(whole_reach, axis=0),
        }
    )
