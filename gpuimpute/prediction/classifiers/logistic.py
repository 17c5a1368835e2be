"""Logistic regression, plain or with a penalty."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import torch

from gpuimpute.errors import InputError
from gpuimpute.methods.base import require_positive
from gpuimpute.models.posterior import Posterior
from gpuimpute.prediction.classifiers.base import Classifier
from gpuimpute.prediction.classifiers.linear import (
    ACROSS_FOLDS,
    WITHIN_FOLD,
    Linear,
    Penalised,
    likelihood_of,
    null_fit,
    vague_precision,
)
from gpuimpute.prediction.classifiers.proximal import Proximal
from gpuimpute.prediction.encoding import Predictors
from gpuimpute.prediction.resampling import Training

PENALTIES = 8
LEAST_PENALTY = 0.3


@dataclass(frozen=True)
class Logistic(Classifier):
    """Maximum likelihood, but for a vague prior that settles separation and collinearity."""

    name = "logistic"

    def fit(self, training: Training, settings: Sequence[dict[str, Any]]) -> Linear:
        return _fit(training, [0.0] * len(settings), 0.0)


@dataclass(frozen=True)
class _Shrunk(Classifier):
    """Less penalty × Σ (l1_ratio |θ| + (1 - l1_ratio) θ² / 2) in the log likelihood.

    θ are the coefficients of standardised numbers and of 0/1 dummies. `penalty` is a number, the
    numbers to choose from, or None for a range that suits the number of rows.
    """

    penalty: float | Sequence[float] | None = None
    l1_ratio: ClassVar[float]

    def __post_init__(self) -> None:
        if self.penalty is not None:
            for penalty in np.ravel(self.penalty).tolist() or [self.penalty]:
                require_positive("penalty", penalty)

    def candidates(self, rows: Predictors) -> Sequence[dict[str, Any]]:
        # A slope of pure noise has a gradient of about √rows / 2 at most.
        most = len(rows) ** 0.5 / max(self.l1_ratio, 4 / len(rows) ** 0.5)
        given = (
            np.geomspace(most, LEAST_PENALTY, PENALTIES) if self.penalty is None else self.penalty
        )
        return [{"penalty": float(penalty)} for penalty in np.unique(given)[::-1]]

    def fit(self, training: Training, settings: Sequence[dict[str, Any]]) -> Linear:
        return _fit(training, [own["penalty"] for own in settings], self.l1_ratio)

    def path(self, training: Training, candidates: Sequence[dict[str, Any]]) -> Iterator[Linear]:
        terms = training.predictors.encoding.terms
        likelihood = likelihood_of(training, terms)
        theta, first = null_fit(likelihood), likelihood.of_chains(slice(1))
        for at, candidate in enumerate(candidates):
            if not at % 2:
                curvature = first.hessian(theta[:1])
            objective = _objective(likelihood, [candidate["penalty"]] * len(theta), self.l1_ratio)
            theta = objective.mode(theta, curvature, WITHIN_FOLD)
            yield Linear(terms, theta)


@dataclass(frozen=True)
class Ridge(_Shrunk):
    """Logistic regression with penalty × Σ θ² / 2, tuned unless `penalty` is one number."""

    name = "ridge"
    l1_ratio = 0.0


@dataclass(frozen=True)
class Lasso(_Shrunk):
    """Logistic regression with penalty × Σ |θ|, tuned unless `penalty` is one number."""

    name = "lasso"
    l1_ratio = 1.0


@dataclass(frozen=True)
class ElasticNet(_Shrunk):
    """The lasso's penalty times `l1_ratio`, and the ridge's times the rest."""

    name = "elastic_net"
    l1_ratio: float = 0.5  # type: ignore[misc]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.l1_ratio, Real) or not 0 <= self.l1_ratio <= 1:
            raise InputError(f"l1_ratio must lie between 0 and 1, not {self.l1_ratio!r}.")


def _fit(training: Training, penalties: Sequence[float], l1_ratio: float) -> Linear:
    """Fit one copy of each training set, and from there its other copies, which lie very near."""
    terms = training.predictors.encoding.terms
    objective = _objective(likelihood_of(training, terms), penalties, l1_ratio)
    start, curvature = objective.pilot()
    _, *places = np.unique(training.owners, return_index=True, return_inverse=True)
    rest = np.setdiff1d(np.arange(len(training.owners)), places[0])
    leads, lead_of, others = (torch.from_numpy(own).to(start.device) for own in (*places, rest))
    tolerance = ACROSS_FOLDS
    if len(leads) > 1:
        # The pilot saw other folds' held-out rows. Where a fold holds out a whole level, only the
        # penalty pulls that coefficient back, which the pilot's curvature would take for nothing.
        unnoticed = objective.least_pull[:, 1:].min().square() / curvature.max()
        tolerance = min(tolerance, float(unnoticed))
    theta = objective.of_chains(leads).mode(start.expand(len(leads), -1), curvature, tolerance)
    theta = theta[lead_of]
    if len(others):
        theta[others] = objective.of_chains(others).mode(theta[others], curvature, WITHIN_FOLD)
    return Linear(terms, theta)


def _objective(
    likelihood: Posterior, penalties: Sequence[float], l1_ratio: float
) -> Penalised | Proximal:
    vague = vague_precision(likelihood.size, likelihood.columns.device)
    on_slopes = vague.new_tensor(penalties)[:, None] * (likelihood.columns > 0)
    smooth = Penalised(likelihood, torch.maximum(vague, (1 - l1_ratio) * on_slopes))
    return Proximal(smooth, l1_ratio * on_slopes) if l1_ratio else smooth
