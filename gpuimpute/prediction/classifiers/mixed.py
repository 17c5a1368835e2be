"""Logistic regression with random intercepts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from gpuimpute.analysis.formula import columns_of
from gpuimpute.errors import FitError, InputError
from gpuimpute.methods.base import require_count
from gpuimpute.models.families import Binomial
from gpuimpute.models.mixed.fit import fit_mixed
from gpuimpute.models.mixed.grouping import Grouping
from gpuimpute.models.mixed.result import MixedFit
from gpuimpute.models.posterior import Batch
from gpuimpute.prediction.classifiers.base import Classifier
from gpuimpute.prediction.classifiers.linear import vague_precision
from gpuimpute.prediction.encoding import Predictors, Term
from gpuimpute.prediction.resampling import Training
from gpuimpute_kernels.block import Block


@dataclass(frozen=True)
class GLMM(Classifier):
    """An intercept for each level of each column in `groups=`, in place of its coefficients.

    `quadrature` is as for `gi.glmm`.
    """

    name = "glmm"
    quadrature: int | None = None

    def __post_init__(self) -> None:
        if self.quadrature is not None:
            require_count("quadrature", self.quadrature)

    def candidates(self, rows: Predictors) -> Sequence[dict[str, Any]]:
        if not rows.encoding.groups:
            raise InputError("The model 'glmm' needs groups=, the column of its random intercepts.")
        return [{}]

    def fit(self, training: Training, settings: Sequence[dict[str, Any]]) -> "_Mixed":
        encoding, device = training.predictors.encoding, training.device
        grouped = [columns_of([each]) for each in encoding.groups]
        terms = tuple(t for t in encoding.terms if len(t) > 1 or columns_of(t) not in grouped)
        block, groupings = _design(training.predictors, terms, training.copies, device)
        fit = fit_mixed(
            Binomial(),
            Batch(block, training.outcome, training.weights),
            groupings,
            precision=vague_precision(block.width, device),
            quadrature=self.quadrature,
            with_covariance=False,
        )
        if not fit.converged.all():
            raise FitError("The mixed model did not converge in some fold. Use fewer predictors.")
        return _Mixed(terms, fit)


@dataclass(frozen=True)
class _Mixed:
    terms: tuple[Term, ...]
    fit: MixedFit

    def log_odds(self, rows: Predictors, copies: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        shares = self.fit.predict(*_design(rows, self.terms, copies, self.fit.scale.device))
        logs = shares.clamp(min=1e-300).log()
        return (logs[:, 1] - logs[:, 0]).cpu().numpy()


def _design(
    rows: Predictors, terms: tuple[Term, ...], copies: np.ndarray, device: torch.device
) -> tuple[Block, list[Grouping]]:
    groupings = []
    for each in rows.encoding.groups:
        dense = rows.values[each].dense()
        codes = torch.tensor(dense if len(dense) == 1 else dense[copies], device=device)
        groupings.append(Grouping(codes.long(), rows.encoding.factors[each].width))
    return rows.blocks(terms, copies, len(rows), device)[0], groupings
