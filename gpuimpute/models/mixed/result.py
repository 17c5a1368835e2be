"""A fitted mixed model for every chain, and its predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor

from gpuimpute.models.families import Categorical, Family, Poisson
from gpuimpute.models.mixed.grouping import Grouping, spread
from gpuimpute.models.mixed.quadrature import normal_rule
from gpuimpute_kernels.block import Block

POINTS = 31
SOBOL_POINTS = 256


@dataclass(frozen=True)
class MixedFit:
    """Lists run over the groupings. A group's effects are outputs × terms, output by output."""

    family: Family
    coefficients: Tensor  # [chains, outputs, width]
    extras: Tensor  # [chains, extras]
    covariance: Tensor | None  # of the coefficients, output by output, and then the extras
    scale: Tensor  # [chains]: the residual SD, or 1
    roots: list[Tensor]  # [chains, effects, effects]: Λ, with ΛΛ' the effects' covariance
    effects: list[Tensor]  # [chains, groups, effects]
    effect_sds: list[Tensor]  # the same shape
    seen: list[Tensor]  # [chains, groups]: whether a group had a row of any weight
    log_likelihood: Tensor  # [chains]
    converged: Tensor  # [chains]
    singular: Tensor  # [chains]: whether a variance is 0 or a correlation is ±1
    method: str

    @classmethod
    def joined(cls, parts: Sequence["MixedFit"]) -> "MixedFit":
        """The parts' chains, one after another."""

        def join(values: Sequence[Any]) -> Any:
            if isinstance(values[0], list):
                return [join(same) for same in zip(*values, strict=True)]
            return torch.cat(list(values)) if isinstance(values[0], Tensor) else values[0]

        return cls(*(join([getattr(part, each.name) for part in parts]) for each in fields(cls)))

    @property
    def variances(self) -> list[Tensor]:
        return [root @ root.mT for root in self.roots]

    def reordered(self, order: list[int]) -> "MixedFit":
        """With the groupings back in the order that `build_model` was given."""
        back = sorted(range(len(order)), key=order.__getitem__)
        lists = {name: own for name, own in vars(self).items() if isinstance(own, list)}
        return replace(self, **{name: [own[at] for at in back] for name, own in lists.items()})  # type: ignore[arg-type]

    def predict(
        self, block: Block, groupings: Sequence[Grouping], offset: Tensor | None = None
    ) -> Tensor:
        """Probabilities [chains, levels, rows], or means [chains, 1, rows].

        A known group has its estimated effects. For a new group, which has the code -1 or had no
        weight in the chain, the prediction is the average over the population of groups.
        """
        eta = block.product(self.coefficients).double()
        eta = eta if offset is None else eta + offset
        outputs = self.family.outputs
        variance = eta.new_zeros(len(eta), eta.shape[2], outputs, outputs)
        parts = zip(groupings, self.effects, self.roots, self.seen, strict=True)
        for grouping, effects, root, seen in parts:
            codes = grouping.codes.clamp(min=0)
            new = (grouping.codes < 0) | ~spread(seen, codes)
            eta = eta + replace(grouping, codes=codes).product(effects) * ~new[:, None]
            if new.any():
                own = grouping.row_roots(root)
                variance += own @ own.mT * new[..., None, None]
        if isinstance(self.family, Poisson):
            return (eta + variance[:, None, :, 0, 0] / 2).exp()
        if not isinstance(self.family, Categorical):
            return eta
        shares = self.family.probabilities(eta, self.extras)
        rows = variance.any(0).flatten(1).any(1).nonzero()[:, 0]
        if len(rows):
            shares[..., rows] = _averaged(
                self.family, eta[..., rows], self.extras, variance[:, rows]
            )
        return shares


def _averaged(family: Categorical, eta: Tensor, extras: Tensor, variance: Tensor) -> Tensor:
    """Mean probabilities when eta has normal noise of variance [chains, rows, outputs, outputs]."""
    if family.outputs == 1:
        nodes, masses = normal_rule(POINTS)
        nodes, root = nodes[:, None], variance.clamp(min=0).sqrt()
    else:
        cube = torch.quasirandom.SobolEngine(family.outputs).draw(SOBOL_POINTS, dtype=torch.float64)
        nodes = torch.special.ndtri(cube + 0.5 / SOBOL_POINTS)
        masses = nodes.new_full((SOBOL_POINTS,), 1 / SOBOL_POINTS)
        values, vectors = torch.linalg.eigh(variance)
        root = vectors * values.clamp(min=0).sqrt()[..., None, :]
    average = eta.new_zeros(len(eta), family.levels, eta.shape[2])
    for node, mass in zip(nodes.to(eta), masses.tolist(), strict=True):
        average.add_(family.probabilities(eta + (root @ node).mT, extras), alpha=mass)
    return average
