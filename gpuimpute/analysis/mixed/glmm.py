"""`glmm`: a mixed model of one table, or of every completed copy, pooled."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gpuimpute.analysis.fitted import Likelihoods
from gpuimpute.analysis.mixed.formula import split_formula
from gpuimpute.analysis.mixed.groups import Groups, read_groups
from gpuimpute.analysis.mixed.result import PooledMixed
from gpuimpute.analysis.mixed.sampling import sample_copies
from gpuimpute.analysis.mixed.stand_in import complete_rows, without_design
from gpuimpute.analysis.mixed.summaries import degrees_of_freedom, intra_class
from gpuimpute.analysis.prepared import Prepared, prepare
from gpuimpute.analysis.regression import design_block
from gpuimpute.analysis.standing import NOTHING_IMPUTED
from gpuimpute.analysis.terms import INTERCEPT
from gpuimpute.errors import InputError, unknown_name, warn
from gpuimpute.files.frames import as_frame
from gpuimpute.methods.base import require_count, require_positive
from gpuimpute.models.families import Poisson
from gpuimpute.models.mixed.fit import MOST_STEPS, fit_mixed
from gpuimpute.models.mixed.grouping import Grouping
from gpuimpute.models.mixed.result import MixedFit
from gpuimpute.models.posterior import Batch
from gpuimpute.table.completed import CompletedData
from gpuimpute.table.table import check_frame

INFERENCES = ("laplace", "nuts", "svi")
MOST_POINTS = 100
LEAST_DRAWS = 20
SEPARATED_PRECISION = 1e-5  # holds back the coefficients that have no estimate


def glmm(
    formula: str,
    data: pd.DataFrame | CompletedData,
    family: str = "gaussian",
    *,
    inference: str = "laplace",
    quadrature: int | None = None,
    reml: bool = True,
    where: str | None = None,
    weights: Hashable | None = None,
    drop_imputed_outcome: bool = False,
    df: float | None = None,
    draws: int = 1000,
    seed: int | None = None,
    most_steps: int = MOST_STEPS,
    device: str | torch.device = "auto",
) -> PooledMixed:
    """Fit a regression with random effects, written as in lme4: "y ~ x + (1 + x | state)".

    Args:
        data: A table, whose rows with a gap in the formula's columns are left out; or an
            imputation, whose copies are all fitted on its own device and pooled.
        family: "gaussian", "binomial", "multinomial", "ordinal" or "poisson".
        inference: "laplace" maximises the marginal likelihood. "nuts" and "svi" give posterior
            means under weak priors, from `draws` draws and a `seed`.
        quadrature: Points for a single random intercept. None takes enough, and 1 is Laplace's
            approximation, which is lme4's default.
        reml: Whether a linear model maximises the restricted likelihood.
        most_steps: The limit on the optimiser's steps.
        where, weights, drop_imputed_outcome, df: As in `Imputation.fit`.
    """
    _check_options(inference, quadrature, reml, draws, seed, most_steps, df)
    if not hasattr(type(data), "complete"):
        data = as_frame(data)
    plain = isinstance(data, pd.DataFrame)
    frame: pd.DataFrame = data if plain else getattr(data, "frame", data)
    check_frame(frame)
    fixed, random = split_formula(formula, list(frame.columns))
    further = [name for term in random for name in (*term.effects.columns, *term.by)]
    notes: list[str] = []
    if isinstance(data, pd.DataFrame):
        data, notes = complete_rows(data, [*fixed.columns, *further], device)
    elif data.design:
        data, notes = without_design(data), ["The survey design is not used."]
    prepared = prepare(data, fixed, family, where, weights, drop_imputed_outcome, further)
    groups, groupings = (
        list(x) for x in zip(*read_groups(random, prepared.columns, data.device), strict=True)
    )
    model, batch = prepared.regression.model, _batch(prepared, data.device)
    _check_identified(prepared, batch, groups, groupings)
    lost, separation = prepared.unbounded()

    options: dict = {"quadrature": quadrature, "reml": reml, "most_steps": most_steps}
    if inference == "laplace":
        ridge = batch.outcome.new_full((batch.block.width,), SEPARATED_PRECISION * lost.any())
        fit = fit_mixed(model.outcome.family, batch, groupings, precision=ridge, **options)
    else:
        fit = sample_copies(
            prepared.regression.model, batch, groupings, options, inference, draws, seed
        )
    if fit.method == "REML":  # whose value depends on the columns' units
        fit = replace(fit, log_likelihood=fit.log_likelihood - np.log(model.scale).sum())
    assert fit.covariance is not None
    theta = torch.cat([fit.coefficients.flatten(1), fit.extras], dim=1)
    scaled, estimates, spread = prepared.unscaled(theta, fit.covariance.cpu().numpy(), lost)
    rows = float(prepared.counts.min())
    standing = prepared.standing
    kept = [note for note in standing.notes if note != NOTHING_IMPUTED or not plain]
    values = fit.log_likelihood.cpu().numpy()
    return PooledMixed(
        pd.Index(model.names, name="term"),
        estimates,
        spread,
        df or degrees_of_freedom(model, batch, groups, groupings, rows),
        prepared.title,
        replace(standing, notes=(*kept, *notes, *separation, *_doubts(fit, inference))),
        model.owners,
        model=model,
        scaled=scaled,
        likelihoods=Likelihoods(values, values, prepared.counts, None, prepared.digest, False),
        groups=groups,
        fit=fit,
        icc=intra_class(model, batch, fit, groups, groupings),
    )


def _check_options(
    inference: str,
    quadrature: int | None,
    reml: bool,
    draws: int,
    seed: int | None,
    most_steps: int,
    df: float | None,
) -> None:
    if inference not in INFERENCES:
        raise unknown_name("inference", inference, INFERENCES)
    require_count("draws", draws, LEAST_DRAWS)
    require_count("most_steps", most_steps)
    require_count("seed", 0 if seed is None else seed, 0)
    require_count("quadrature", 1 if quadrature is None else quadrature)
    if quadrature is not None and quadrature > MOST_POINTS:
        raise InputError(f"quadrature is at most {MOST_POINTS} points, not {quadrature}.")
    if not isinstance(reml, bool):
        raise InputError(f"reml is True or False, not {reml!r}.")
    if df is not None:
        require_positive("df", df)


def _batch(prepared: Prepared, device: torch.device) -> Batch:
    """All rows as one block, since a group's rows may lie anywhere."""
    regression = prepared.regression
    batches = list(regression.posterior.batches())
    block = design_block(regression.model, prepared.values, len(regression.outcome.first), device)
    if regression.model.skipped:
        cells = block.cells and replace(block.cells, offsets=block.cells.offsets - 1)
        block = replace(
            block, shared=block.shared[:, 1:].contiguous(), width=block.width - 1, cells=cells
        )

    def whole(parts: list[Tensor]) -> Tensor:
        chains = max(map(len, parts))
        return torch.cat([part.expand(chains, *part.shape[1:]) for part in parts], dim=-1)

    offsets = [batch.offset for batch in batches if batch.offset is not None]
    outcome, weights = whole([b.outcome for b in batches]), whole([b.weights for b in batches])
    return Batch(block, outcome, weights * prepared.unit, whole(offsets) if offsets else None)


def _check_identified(
    prepared: Prepared, batch: Batch, groups: list[Groups], groupings: list[Grouping]
) -> None:
    rows, outcome = int(prepared.counts.min()), prepared.regression.model.outcome
    if isinstance(outcome.family, Poisson):  # whose rows' own noise is known
        return
    for each, grouping in zip(groups, groupings, strict=True):
        effects = len(each.levels) * len(each.terms)
        if effects >= rows:
            raise InputError(
                f"{each.name!r} has {effects:,} random effects for {rows:,} rows, so they cannot "
                "be told from the rows' own noise. Use larger groups or fewer random slopes."
            )
        if INTERCEPT in each.terms and grouping.is_constant(batch.outcome, batch.weights > 0).any():
            raise InputError(
                f"{outcome.label!r} is the same within every group of {each.name!r}, so their "
                "variance has no estimate. Analyse one row a group, or use fit(cluster=)."
            )


def _doubts(fit: MixedFit, inference: str) -> list[str]:
    def among(flags: Tensor) -> str:
        return f" in {int(flags.sum())} of the {len(flags)} copies" if len(flags) > 1 else ""

    doubts = []
    if fit.singular.any():
        doubts.append(f"A variance is 0, or a correlation is ±1{among(fit.singular)}.")
    if not fit.converged.all():
        remedy = {"laplace": "raise most_steps", "nuts": "raise draws", "svi": "use 'nuts'"}
        doubts.append(
            f"The mixed model did not converge{among(~fit.converged)}, so its results cannot be "
            f"relied on. Simplify the random effects, or {remedy[inference]}."
        )
        warn(doubts[-1])
    return doubts
