"""Proportional-odds regression."""

from dataclasses import dataclass, replace

import torch

from gpuimpute.methods.conditional import CategoricalConditional
from gpuimpute.methods.view import View
from gpuimpute.models import families, scaled_ordinal
from gpuimpute.models.posterior import Posterior
from gpuimpute.table.variable import Kind

SCALE_SD = 0.2  # of the prior on the log scale's coefficients
HELD_AT_ZERO = 1e16  # a prior precision


@dataclass(frozen=True)
class Ordinal(CategoricalConditional):
    """logit P(y ≤ k) = τ_k − x'β, with τ and β drawn from their Laplace posterior."""

    name = "ordinal"
    kinds = frozenset({Kind.BINARY, Kind.ORDINAL})

    def family(self, levels: int) -> families.Categorical:
        return families.Ordinal(levels)


@dataclass(frozen=True)
class ScaledOrdinal(Ordinal):
    """logit P(y ≤ k) = (τ_k − x'β) / σ, where log σ depends on the terms in `scale`."""

    scale: tuple[int, ...] = ()  # numbers, by place in the design's terms

    def family(self, levels: int) -> families.Categorical:
        return scaled_ordinal.ScaledOrdinal(levels)

    def posterior(self, view: View) -> Posterior:
        posterior, cache = super().posterior(view), view.site.cache
        if "scale precision" not in cache:
            precision = torch.full((posterior.width,), HELD_AT_ZERO, dtype=torch.float64)
            precision[[view.site.layout.spans[term].start for term in self.scale]] = SCALE_SD**-2
            cache["scale precision"] = precision.to(posterior.columns.device)[posterior.columns]
        both = torch.stack([posterior.precision, cache["scale precision"]])
        return replace(posterior, precision=both)
