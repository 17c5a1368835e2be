"""Rubin's rules, with the degrees of freedom of Barnard and Rubin (1999)."""

from typing import NamedTuple

import numpy as np


class Combined(NamedTuple):
    """Each field has the shape of one copy's estimates."""

    estimate: np.ndarray
    within: np.ndarray
    between: np.ndarray
    total: np.ndarray
    riv: np.ndarray  # the relative increase in variance due to the gaps
    df: np.ndarray
    fmi: np.ndarray  # the fraction of missing information


def rubins_rules(
    estimates: np.ndarray, variances: np.ndarray, complete_df: float | np.ndarray = np.inf
) -> Combined:
    """Combine estimates and squared standard errors, both [copies, ...].

    With one copy the between variance, and all that needs it, is NaN.
    """
    m = len(estimates)
    within = variances.mean(0)
    # Differences from the first copy are exactly zero when the copies agree.
    shifts = estimates - estimates[0]
    between = shifts.var(0, ddof=1) if m > 1 else np.full_like(within, np.nan)
    added = (1 + 1 / m) * between
    total = within + added
    with np.errstate(divide="ignore", invalid="ignore"):
        riv = np.where(added == 0, 0.0, added / within)
        share = np.where(added == 0, 0.0, added / total)
        df = small_sample_df((m - 1) / share**2, share, complete_df)
    fmi = share + (1 - share) * 2 / (df + 3)
    return Combined(estimates[0] + shifts.mean(0), within, between, total, riv, df, fmi)


def small_sample_df(
    large_sample_df: float | np.ndarray, share: float | np.ndarray, complete_df: float | np.ndarray
) -> np.ndarray:
    """`share` is the part of the total variance that is due to the gaps."""
    complete = np.asarray(complete_df, dtype=np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        observed = (1 - 2 / (complete + 3)) * complete * (1 - share)
        # With no within variance, as in a census, the complete-data df have no part to play.
        observed = np.where(np.equal(share, 1), np.inf, observed)
        return 1 / (1 / np.asarray(large_sample_df) + 1 / observed)


def half_width(std_error: np.ndarray, df: np.ndarray, level: float) -> np.ndarray:
    from scipy.special import stdtrit

    return stdtrit(df, 0.5 + level / 2) * std_error


def share_limits(share: np.ndarray, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """share ± reach, formed on the logit scale, since a rare share's error grows with it."""
    from scipy.special import expit, logit

    share = share.clip(0, 1)
    spread = share * (1 - share)
    reach = reach / np.where(spread > 0, spread, 1)
    return expit(logit(share) - reach), expit(logit(share) + reach)


def two_sided_p(estimate: np.ndarray, std_error: np.ndarray, df: np.ndarray) -> np.ndarray:
    from scipy.special import stdtr

    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.where((estimate == 0) & (std_error == 0), 0.0, np.abs(estimate) / std_error)
    return 2 * stdtr(df, -ratio)
