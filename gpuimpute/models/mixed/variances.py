"""Unconstrained parameters for the covariances ΛΛ' of the random effects.

Λ = B sinh(T), with T lower triangular and free in sign, so a variance of zero is an ordinary
stationary point. B whitens the terms, in units of one group's standard error. The scale is thus
linear up to what the data can resolve and logarithmic beyond, where the likelihood is concave.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from gpuimpute.errors import InputError
from gpuimpute.models.mixed.grouping import COLLINEAR
from gpuimpute.models.mixed.system import Groupings

NEGLIGIBLE = 1e-3
LEAST_START = 0.5


@dataclass(frozen=True)
class Variances:
    bases: list[Tensor]  # B, by grouping
    places: list[Tensor]  # of T's free entries, in T flattened
    start: Tensor  # [1, size]

    @classmethod
    def guess(cls, groupings: Groupings, residuals: Tensor, curvature: Tensor) -> "Variances":
        """From one chain's score and curvature with no random effects, by the method of moments."""
        bases, places, starts = [], [], []
        for grouping in groupings.each:
            information = grouping.cross(grouping, curvature, grouping.codes, grouping.count)[0]
            blocks = (information.new_ones(size, size) for size in grouping.parts)
            free = torch.block_diag(*blocks).repeat(groupings.outputs, groupings.outputs)
            lower, failed = torch.linalg.cholesky_ex(information.mean(0) * free)
            if failed:
                raise InputError(COLLINEAR)
            base = torch.linalg.inv(lower).mT
            scores = grouping.transposed(residuals)[0] @ base
            sizes = (base.mT @ information @ base).diagonal(dim1=1, dim2=2)
            excess = (scores.square() - sizes).sum(0) / sizes.square().sum(0)
            bases.append(base)
            places.append(free.tril().flatten().nonzero()[:, 0])
            sds = excess.clamp(min=LEAST_START**2).sqrt()
            starts.append(sds.asinh().diag().flatten()[places[-1]])
        return cls(bases, places, torch.cat(starts)[None])

    @property
    def size(self) -> int:
        return self.start.shape[1]

    def roots(self, theta: Tensor) -> list[Tensor]:
        """Λ [chains, effects, effects] by grouping."""
        pairs = zip(self.bases, self._triangles(theta.sinh()), strict=True)
        return [base @ triangle for base, triangle in pairs]

    def chain_rule(self, theta: Tensor, slopes: list[Tensor]) -> Tensor:
        """A gradient by each Λ as one by `theta`."""
        parts = zip(self.bases, self.places, slopes, strict=True)
        by_entry = [(base.mT @ slope).flatten(1)[:, places] for base, places, slope in parts]
        return torch.cat(by_entry, dim=1) * theta.cosh()

    def rounded(self, theta: Tensor) -> Tensor:
        """With exact zeros where the search has closed in on them."""
        return theta.masked_fill(theta.abs() < NEGLIGIBLE, 0)

    def singular(self, theta: Tensor) -> Tensor:
        """Whether a variance is 0 or a correlation is ±1: [chains]."""
        diagonals = [triangle.diagonal(dim1=1, dim2=2) for triangle in self._triangles(theta)]
        return (torch.cat(diagonals, dim=1) == 0).any(1)

    def _triangles(self, entries: Tensor) -> list[Tensor]:
        pieces = entries.split([len(places) for places in self.places], dim=1)
        return [
            piece.new_zeros(len(piece), base.numel()).index_copy(1, places, piece).view(-1, *shape)
            for base, places, piece in zip(self.bases, self.places, pieces, strict=True)
            for shape in [base.shape]
        ]
