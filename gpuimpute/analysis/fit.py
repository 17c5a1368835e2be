"""`fit`: one regression in every completed copy, pooled."""

from collections.abc import Hashable
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd
import torch

from gpuimpute.analysis.copies import gather, require_name
from gpuimpute.analysis.fitted import Likelihoods, PooledFit
from gpuimpute.analysis.formula import has_group_terms, parse_formula
from gpuimpute.analysis.linearisation import Sample
from gpuimpute.analysis.maximum import Maximum
from gpuimpute.analysis.prepared import Prepared, prepare
from gpuimpute.analysis.regression import Regression
from gpuimpute.errors import InputError, warn
from gpuimpute.table.completed import CompletedData
from gpuimpute.table.survey_design import SurveyDesign


def fit(
    data: CompletedData,
    formula: str,
    family: str = "gaussian",
    *,
    where: str | None = None,
    weights: Hashable | None = None,
    robust: bool = False,
    cluster: Hashable | None = None,
    drop_imputed_outcome: bool = False,
    df: float | None = None,
) -> PooledFit:
    """Fit a regression by maximum likelihood in every copy, and pool it by Rubin's rules.

    formula: with terms such as (1 | state), a mixed model, as `gi.glmm` fits it.
    family: "gaussian", "binomial", "multinomial", "ordinal" or "poisson".
    where: a condition that selects a domain, such as "Age >= 20".
    weights: a column of precisions (gaussian) or frequencies. Survey weights go in the design.
    robust, cluster: sandwich errors, by row or by the clusters of a column.
    drop_imputed_outcome: leave out rows whose outcome was imputed (impute, then delete).
    df: the complete-data degrees of freedom, in place of the model's or the design's.
    """
    _check_options(weights, robust, df)
    if isinstance(formula, str) and has_group_terms(formula):
        from gpuimpute.analysis.mixed.glmm import glmm

        _check_mixed(data, robust or cluster is not None)
        rows = {"where": where, "weights": weights, "drop_imputed_outcome": drop_imputed_outcome}
        return glmm(formula, data, family, df=df, **rows)  # type: ignore[arg-type]
    frame = data.frame
    if data.design and (weights is not None or cluster is not None):
        raise InputError("The survey design already sets weights and clusters. Drop those options.")
    parsed = parse_formula(formula, frame.columns)
    prepared = prepare(data, parsed, family, where, weights, drop_imputed_outcome)
    regression, maximum, standing = prepared.regression, prepared.maximum, prepared.standing
    kept, counts, unit = prepared.kept, prepared.counts, prepared.unit
    size = regression.posterior.size

    sample, note = _sample(data, kept, robust, cluster)
    if sample is None:
        covariances, own_df = _model_based(regression, maximum, counts, unit), counts.min() - size
    else:
        bread = maximum.inverse_information
        filling = sample.score_covariance(regression.posterior, maximum.theta)
        covariances = (bread @ filling @ bread).cpu().numpy()
        own_df = sample.df() + 1 - size if data.design else sample.df()
        if not data.design and cluster is None:
            own_df = counts.min() - size
        if not data.design and family == "gaussian":
            covariances *= ((counts - 1) / (counts - size))[:, None, None]
        if own_df < 1 and df is None:
            warn(
                f"The design has {sample.df()} degrees of freedom, too few for {size} "
                "coefficients, so intervals use 1. Drop terms, or pass df=."
            )
    lost, warning = prepared.unbounded()
    scaled, estimates, spread = prepared.unscaled(maximum.theta, covariances, lost)
    return PooledFit(
        pd.Index(regression.model.names, name="term"),
        estimates,
        spread,
        float(max(own_df, 1) if df is None else df),
        prepared.title,
        replace(standing, notes=(*standing.notes, *note, *warning)),
        regression.model.owners,
        model=regression.model,
        scaled=scaled,
        likelihoods=_likelihoods(prepared, sample is None),
    )


def _check_options(weights: object, robust: object, df: object) -> None:
    require_name(weights, "weights")
    if not isinstance(robust, bool | np.bool_):
        raise InputError(f"robust= is True (HC1 for a linear model) or False, not {robust!r}.")
    if df is not None and not (isinstance(df, Real) and float(df) > 0):
        raise InputError(f"df must be positive, not {df!r}.")


def _check_mixed(data: CompletedData, sandwich: bool) -> None:
    if sandwich:
        raise InputError("A mixed model has no sandwich errors. Drop robust= and cluster=.")
    if data.design and data.design.weights is not None:
        raise InputError(
            "A mixed model cannot use the design's weights. Drop the random effect, since the "
            "design allows for clusters, or call gi.glmm(formula, imp) for an unweighted fit."
        )


def _sample(
    data: CompletedData, kept: np.ndarray, robust: bool, cluster: Hashable | None
) -> tuple[Sample | None, list[str]]:
    """The units of a sandwich estimator, if there is one."""
    if data.design:
        sample = Sample.of(data).only(kept)
        if not sample.df():
            raise InputError(
                f"The rows analysed lie in one PSU of {data.design.psu!r}, and a variance needs "
                "two. Widen where=."
            )
        return sample, ["Weights and standard errors follow the survey design."]
    if cluster is not None:
        clusters = gather(data, [cluster], "cluster")[cluster].values.first[kept]
        if data.frame[cluster][kept].isna().any() or np.ptp(clusters) == 0:
            raise InputError(f"cluster={cluster!r} must be observed in every row, and must vary.")
        units = SurveyDesign(psu=cluster).units(data.frame[[cluster]][kept])
        return Sample(units), [f"Errors allow for {units.counts[0]:,} clusters of {cluster!r}."]
    return (Sample.independent(int(kept.sum())), ["Robust errors."]) if robust else (None, [])


def _model_based(
    regression: Regression, maximum: Maximum, counts: np.ndarray, unit: float
) -> np.ndarray:
    inverse = maximum.inverse_information.cpu().numpy()
    if not regression.posterior.family.has_dispersion:
        return inverse / unit
    variance = -2 * maximum.value.cpu().numpy() / (counts - regression.posterior.size)
    return inverse * variance[:, None, None]


def _likelihoods(prepared: Prepared, testable: bool) -> Likelihoods:
    regression, maximum = prepared.regression, prepared.maximum
    counts, unit = prepared.counts, prepared.unit
    own, null = (value.cpu().numpy() for value in (maximum.value, maximum.null_value))
    pooled, posterior = np.zeros_like(own), regression.posterior
    coefficients, extras = posterior.unpack(maximum.theta.mean(0).expand_as(maximum.theta))
    for batch in posterior.batches() if testable else ():
        by_row = posterior.family.log_likelihood(batch.eta(coefficients), extras, batch.outcome)
        pooled += torch.mul(by_row, batch.weights).sum(1).cpu().numpy()
    if not posterior.family.has_dispersion:
        return Likelihoods(own * unit, pooled * unit, counts, None, prepared.digest, testable)
    variances = -2 * own / counts
    with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit
        at_own = -counts / 2 * (np.log(variances) + 1)
        at_pooled = pooled / variances.mean() - counts / 2 * np.log(variances.mean())
    formula = regression.model.terms.formula
    r_squared = 1 - own / null if formula.intercept and not formula.offsets else None
    return Likelihoods(at_own, at_pooled, counts, r_squared, prepared.digest, testable)
