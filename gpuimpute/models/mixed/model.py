"""A mixed model with its data: the likelihood given the effects, and the limits on its size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gpuimpute.errors import InputError
from gpuimpute.models.families import Curvature, Family
from gpuimpute.models.mixed.grouping import Grouping
from gpuimpute.models.mixed.system import Groupings
from gpuimpute.models.posterior import Batch, Posterior
from gpuimpute_kernels.devices import tile_elements

MOST_VARIANCE_PARAMETERS = 200


@dataclass(frozen=True)
class MixedModel:
    """All in float64."""

    family: Family
    batch: Batch
    groupings: Groupings
    precision: Tensor  # [width], of a normal prior on the coefficients

    @property
    def fixed(self) -> Posterior:
        """The regression without the random effects."""
        width = self.batch.block.width
        columns = torch.arange(width, device=self.precision.device)
        rows = float(self.batch.weights.sum(1).mean())
        return Posterior(self.family, lambda: [self.batch], width, columns, self.precision, 0, rows)

    @property
    def chains(self) -> int:
        batch = self.batch
        tensors = [batch.outcome, batch.weights, batch.offset, batch.block.values]
        tensors += [part for g in self.groupings.each for part in (g.codes, g.design)]
        return max(len(tensor) for tensor in tensors if tensor is not None)

    def chains_at_once(self, points: int = 1) -> int:
        """How many there is room for, with that many points of quadrature."""
        block, groupings = self.batch.block, self.groupings
        widest = max(groupings.widths)
        per_row = max(points * (1 + self.family.extras), widest**2, block.width / 4)
        elements = int(len(block) * per_row) + groupings.dense_elements
        return max(1, tile_elements(block.shared.device) // 2 // elements)

    def of_chains(self, chains: slice) -> "MixedModel":
        each = [grouping.of_chains(chains) for grouping in self.groupings.each]
        groupings = Groupings(each, self.family.outputs)
        return MixedModel(self.family, self.batch.of_chains(chains), groupings, self.precision)

    def log_likelihood(self, eta: Tensor, extras: Tensor) -> Tensor:
        by_row = self.family.log_likelihood(eta, extras, self.batch.outcome)
        return (by_row * self.batch.weights).sum(1)

    def score(self, eta: Tensor, extras: Tensor) -> tuple[Tensor, Tensor]:
        by_eta, by_extra = self.family.score(eta, extras, self.batch.outcome, self.batch.weights)
        return by_eta, torch.zeros_like(extras) if by_extra is None else by_extra

    def curvature(self, eta: Tensor, extras: Tensor) -> Curvature:
        """With every pair of outputs: its `eta` is [chains, outputs, outputs, rows]."""
        outputs = torch.arange(self.family.outputs, device=eta.device)
        pairs = torch.cartesian_prod(outputs, outputs).T
        found = self.family.curvature(eta, extras, self.batch.outcome, self.batch.weights, pairs)
        return found._replace(eta=found.eta.unflatten(1, (len(outputs), -1)))


def build_model(
    family: Family, batch: Batch, groupings: Sequence[Grouping], precision: Tensor | None = None
) -> tuple[MixedModel, list[int]]:
    """The model in float64 with its largest grouping first, and the groupings' new order."""

    def double(tensor: Tensor | None) -> Tensor | None:
        return None if tensor is None else tensor.double()

    block = batch.block
    block = replace(
        block, shared=block.shared.double(), values=double(block.values), codes=double(block.codes)
    )
    batch = Batch(block, batch.outcome.double(), batch.weights.double(), double(batch.offset))
    order = sorted(range(len(groupings)), key=lambda at: -groupings[at].count * groupings[at].terms)
    each = [replace(groupings[at], design=double(groupings[at].design)) for at in order]
    together = Groupings(each, family.outputs)
    together.check_size()
    sizes = (part * family.outputs for grouping in each for part in grouping.parts)
    if (count := sum(size * (size + 1) // 2 for size in sizes)) > MOST_VARIANCE_PARAMETERS:
        raise InputError(
            f"The random effects need {count:,} variances and correlations, and the limit is "
            f"{MOST_VARIANCE_PARAMETERS}. Merge levels, or write || for uncorrelated terms."
        )
    flat = block.shared.new_zeros(block.width)
    precision = flat if precision is None else precision.to(flat)
    return MixedModel(family, batch, together, precision), order
