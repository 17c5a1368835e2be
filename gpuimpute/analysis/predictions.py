"""Each copy's predictions for new rows, with their delta-method variances."""

import numpy as np
import pandas as pd

from gpuimpute.analysis.outcomes import Outcome
from gpuimpute.analysis.regression import Model
from gpuimpute.errors import InputError
from gpuimpute.files.frames import as_frame
from gpuimpute.models import families


def predict(
    model: Model, theta: np.ndarray, covariances: np.ndarray, rows: pd.DataFrame
) -> tuple[np.ndarray, np.ndarray]:
    """Means and variances [copies, predictions]."""
    design, offset, family = model.design(rows), model.terms.offset(rows), model.outcome.family
    step = max(1, 2**21 // (theta.shape[1] * (family.outputs + family.extras + 1)))
    means, variances = [], []
    for own, covariance in zip(theta, covariances, strict=True):
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            mean, gradient = _means(family, own, design[part], offset[part])
            gradient = gradient.reshape(mean.size, -1)
            means.append(mean.ravel())
            variances.append(((gradient @ covariance) * gradient).sum(1).clip(min=0))
    shape = (len(theta), -1)
    return np.concatenate(means).reshape(shape), np.concatenate(variances).reshape(shape)


def rows_to_predict(rows: pd.DataFrame) -> pd.DataFrame:
    rows = as_frame(rows)
    if not len(rows):
        raise InputError("predict() takes a DataFrame with at least one row.")
    return rows


def prediction_labels(outcome: Outcome, rows: pd.Index) -> pd.Index:
    """The rows', each with every level if the model gives several probabilities."""
    if (levels := outcome.levels) is None or isinstance(outcome.family, families.Binomial):
        return rows
    labels = [rows.to_flat_index().repeat(len(levels)), np.tile(levels, len(rows))]
    return pd.MultiIndex.from_arrays(labels, names=[rows.name, outcome.label])


def _means(
    family: families.Family, theta: np.ndarray, design: np.ndarray, offset: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """[rows, levels or 1], and the derivatives by `theta` along a last axis."""
    from scipy.special import expit, softmax

    edge = len(theta) - family.extras
    eta = design @ theta[:edge].reshape(family.outputs, design.shape[1]).T + offset[:, None]
    if isinstance(family, families.Ordinal):
        below = expit(theta[edge:] - eta)
        # P(y = k) is P(y <= k) less P(y <= k - 1).
        steps = np.diff(np.eye(family.extras), axis=0, prepend=0, append=0)
        by_cut = steps * (below * (1 - below))[:, None]
        by_slope = -by_cut.sum(2, keepdims=True) * design[:, None]
        return np.diff(below, prepend=0, append=1), np.concatenate([by_slope, by_cut], axis=2)
    if isinstance(family, families.Multinomial):
        mean = softmax(np.pad(eta, ((0, 0), (1, 0))), axis=1)
        by_eta = mean[..., None] * (np.eye(family.levels) - mean[:, None])[..., 1:]
        return mean, by_eta[..., None] * design[:, None, None]
    if isinstance(family, families.Binomial):
        return expit(eta), expit(eta) * expit(-eta) * design
    return (eta, design) if family.has_dispersion else (np.exp(eta), np.exp(eta) * design)
