"""The priors of a Bayesian mixed model, and its posterior in each copy."""

import secrets

import numpy as np

from gpuimpute.analysis.regression import Model
from gpuimpute.models.mixed.fit import fit_mixed
from gpuimpute.models.mixed.grouping import Grouping
from gpuimpute.models.mixed.model import build_model
from gpuimpute.models.mixed.result import MixedFit
from gpuimpute.models.posterior import Batch

INTERCEPT_SD, SLOPE_SD = 10.0, 2.5  # on the solver's scale; in a linear model, times the outcome's


def sample_copies(
    meaning: Model,
    batch: Batch,
    groupings: list[Grouping],
    options: dict,
    inference: str,
    draws: int,
    seed: int | None,
) -> MixedFit:
    from gpuimpute.models.mixed.bayes import PyroModel, sample_posterior

    family, sds = meaning.outcome.family, batch.outcome.new_full((batch.block.width,), SLOPE_SD)
    unit = float(batch.outcome.std()) if family.has_dispersion else 1.0
    if meaning.terms.formula.intercept and not meaning.skipped:
        sds[0] = INTERCEPT_SD
    if family.has_dispersion:
        sds *= unit
        sds[0] += INTERCEPT_SD * batch.outcome.mean().abs() * meaning.terms.formula.intercept
    model, order = build_model(family, batch, groupings)
    seeds = np.random.SeedSequence(secrets.randbits(63) if seed is None else seed)
    fits = []
    for chain, own in enumerate(seeds.generate_state(model.chains).tolist()):
        part = model.of_chains(slice(chain, chain + 1))
        ridge = None if family.has_dispersion else sds**-2
        near = fit_mixed(family, part.batch, part.groupings.each, precision=ridge, **options)
        fits.append(sample_posterior(PyroModel(part, near, sds**-2, unit), inference, draws, own))
    return MixedFit.joined(fits).reordered(order)
