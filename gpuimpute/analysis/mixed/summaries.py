"""What follows from a mixed model's groupings: degrees of freedom and intra-class correlations."""

from math import pi

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gpuimpute.analysis.mixed.groups import Groups
from gpuimpute.analysis.regression import Model
from gpuimpute.analysis.terms import INTERCEPT
from gpuimpute.models.families import Multinomial, Poisson
from gpuimpute.models.mixed.grouping import Grouping
from gpuimpute.models.mixed.result import MixedFit
from gpuimpute.models.posterior import Batch


def degrees_of_freedom(
    model: Model, batch: Batch, groups: list[Groups], groupings: list[Grouping], rows: float
) -> np.ndarray:
    """Of each coefficient, by the between-within rule.

    A term that is constant within groups, or has a random slope, is estimated from the groups.
    """
    family, names = model.outcome.family, model.terms.names
    used = batch.weights[0] > 0
    design = batch.block.of_chains(slice(1)).dense()[0]
    if model.skipped:
        design = torch.nn.functional.pad(design, (1, 0), value=1.0)
    freedom = np.full(len(names), rows - len(names))
    for each, grouping in zip(groups, groupings, strict=True):
        constant = grouping.of_chains(slice(1)).is_constant(design.T, used[None]).cpu().numpy()
        count = len(grouping.codes[0, used].unique())
        own = np.where(np.isin(names, each.terms), count - 1, np.inf)
        if INTERCEPT in each.terms:
            own[constant] = count - constant.sum()
        freedom = np.minimum(freedom, own.clip(min=1))
    return np.r_[
        np.tile(freedom[model.skipped :], family.outputs), freedom[:1].repeat(family.extras)
    ]


def intra_class(
    model: Model, batch: Batch, fit: MixedFit, groups: list[Groups], groupings: list[Grouping]
) -> pd.Series:
    """Each grouping's share of the variance on the link scale, averaged over rows and copies."""
    used = (batch.weights > 0).double()
    shares = used / used.sum(1, keepdim=True)
    between = [
        (grouping.row_roots(root).square().sum(3) * shares[..., None]).sum(1)
        for grouping, root in zip(groupings, fit.roots, strict=True)
    ]
    within: Tensor | float = pi**2 / 3  # the variance of the logistic distribution
    if fit.family.has_dispersion:
        within = fit.scale[:, None].square()
    elif isinstance(fit.family, Poisson):  # that of the log of a count, if it were lognormal
        within = (batch.outcome * shares).sum(1, keepdim=True).reciprocal().log1p()
    parts = torch.stack(between)
    names, levels = [each.name for each in groups], model.outcome.levels
    if levels is not None and isinstance(fit.family, Multinomial):
        names = [f"{level} | {name}" for name in names for level in levels[1:]]
    return pd.Series(
        (parts / (parts.sum(0) + within)).mean(1).flatten().tolist(), names, name="icc"
    )
