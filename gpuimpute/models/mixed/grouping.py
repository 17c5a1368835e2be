"""A grouping of rows, and the products with its random-effect design Z."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from gpuimpute.errors import InputError
from gpuimpute_kernels.cells import add_at

COLLINEAR = "The terms of a random effect are collinear. Take one out."
LEAST_OWN_LENGTH = 1e-12  # of a term, as a share, beyond what those before it span


def total(values: Tensor, codes: Tensor, count: int) -> Tensor:
    """[chains, ..., rows] summed to [chains, ..., count], by codes [chains or 1, rows]."""
    if values.requires_grad:
        return _Total.apply(values, codes, count)
    values = values.expand(max(len(values), len(codes)), *values.shape[1:])
    sums = values.new_zeros(*values.shape[:-1], count)
    add_at(sums, _aligned(codes, values), values)
    return sums


def spread(values: Tensor, codes: Tensor) -> Tensor:
    """Each row's value of its group: [chains, ..., count] to [chains, ..., rows]."""
    if values.requires_grad:
        return _Spread.apply(values, codes)
    values = values.expand(max(len(values), len(codes)), *values.shape[1:]).contiguous()
    return values.gather(-1, _aligned(codes, values))


def of_chains(tensor: Tensor, chains: slice) -> Tensor:
    return tensor if len(tensor) == 1 else tensor[chains]


@dataclass(frozen=True)
class Grouping:
    """Rows in `count` groups, each with an effect for every output and term.

    Effects are [chains, groups, outputs × terms], output by output.
    """

    codes: Tensor  # [chains or 1, rows] int64
    count: int
    design: Tensor | None = None  # [chains or 1, terms, rows]; None for an intercept alone
    parts: tuple[int, ...] = (1,)  # sizes of the runs of terms whose effects may correlate
    mixing: Tensor | None = None  # [terms, terms], upper triangular: see `orthogonal`

    @property
    def terms(self) -> int:
        return sum(self.parts)

    def of_chains(self, chains: slice) -> "Grouping":
        design = None if self.design is None else of_chains(self.design, chains)
        return replace(self, codes=of_chains(self.codes, chains), design=design)

    def orthogonal(self) -> "Grouping":
        """The same model with each run's terms orthogonal; the given design is `mixing`.T @ theirs.

        Beside its intercept, a slope on a date would otherwise use up all the digits.
        """
        if self.design is None or max(self.parts) == 1:
            return self
        design = self.design.double()
        runs = design[0].split(self.parts)
        mixing = torch.block_diag(*(torch.linalg.qr(run.T, mode="r").R for run in runs))
        if (mixing.diagonal().abs() <= LEAST_OWN_LENGTH * mixing.norm(dim=0)).any():
            raise InputError(COLLINEAR)
        design = torch.linalg.solve_triangular(mixing.T, design, upper=False).contiguous()
        return replace(self, design=design, mixing=mixing)

    def as_given(self, root: Tensor) -> Tensor:
        """A root [chains, effects, effects] of these effects' covariance, for the given terms'."""
        if self.mixing is None:
            return root
        by_output = root.unflatten(1, (-1, self.terms))
        return torch.linalg.solve_triangular(self.mixing, by_output, upper=True).flatten(1, 2)

    def row_roots(self, root: Tensor) -> Tensor:
        """z'Λ, a root of the covariance of a row's Z b: [chains, rows or 1, outputs, effects]."""
        if self.design is None:
            return root[:, None]
        return torch.einsum("cin,ckie->cnke", self.design, root.unflatten(1, (-1, self.terms)))

    def is_constant(self, values: Tensor, used: Tensor) -> Tensor:
        """Whether the `used` rows of each group agree: [chains or 1, rows] both, to [chains]."""
        values, codes = torch.broadcast_tensors(values.where(used, -torch.inf), self.codes)
        highest = values.new_full((len(values), self.count), -torch.inf)
        highest.scatter_reduce_(1, codes, values, "amax")
        return ((values == highest.gather(1, codes)) | ~used).all(1)

    def times_terms(self, values: Tensor) -> Tensor:
        """[chains, ..., sets, rows] to [chains, ..., sets × terms, rows]."""
        if self.design is None:
            return values
        design = self.design.view(len(self.design), *[1] * (values.dim() - 2), self.terms, -1)
        return (values.unsqueeze(-2) * design).flatten(-3, -2)

    def product(self, effects: Tensor) -> Tensor:
        """Z b, as linear predictors [chains, outputs, rows]."""
        by_row = spread(effects.mT, self.codes)
        if self.design is None:
            return by_row
        return (by_row.unflatten(1, (-1, self.terms)) * self.design[:, None]).sum(2)

    def transposed(self, residuals: Tensor) -> Tensor:
        """Z'r, for residuals [chains, outputs, rows], in the shape of the effects."""
        return total(self.times_terms(residuals), self.codes, self.count).mT

    def cross(self, other: "Grouping", curvature: Tensor, codes: Tensor, count: int) -> Tensor:
        """Sums of z W z' within `codes`, for W [chains, outputs, outputs, rows].

        The shape is [chains, count, this grouping's effects, the other's].
        """
        products = self.times_terms(other.times_terms(curvature).transpose(1, 2))
        return total(products, codes, count).permute(0, 3, 2, 1)


def _aligned(codes: Tensor, like: Tensor) -> Tensor:
    return codes.view(len(codes), *[1] * (like.dim() - 2), -1).expand(*like.shape[:-1], -1)


# Autograd's own derivative of a gather adds in no fixed order on CUDA.
class _Total(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, codes: Tensor, count: int) -> Tensor:
        ctx.codes = codes
        return total(values.detach(), codes, count)

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor, None, None]:
        return spread(slopes, ctx.codes), None, None


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, codes: Tensor) -> Tensor:
        ctx.codes, ctx.count = codes, values.shape[-1]
        return spread(values.detach(), codes)

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor, None]:
        return total(slopes, ctx.codes, ctx.count), None
