"""Adaptive Gauss-Hermite quadrature, for one random intercept and one linear predictor."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gpuimpute.models.mixed.grouping import spread, total
from gpuimpute.models.mixed.marginal import LEAST_STEPS_A_HESSIAN, Integral, Laplace
from gpuimpute.models.mixed.model import MixedModel
from gpuimpute.models.mixed.system import System
from gpuimpute.models.mixed.variances import Variances
from gpuimpute_kernels.gram import cross_product

# Points for the widest posterior SD of a group's effect; the skew of a posterior grows with it.
POINTS_BY_WIDTH = ((0.35, 5), (0.5, 7), (0.7, 9), (1.0, 15), (2.0, 25), (float("inf"), 51))
LEAST_FOR_MOMENTS = 5


@cache
def normal_rule(points: int) -> tuple[Tensor, Tensor]:
    """Nodes and weights for the mean over a standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(points)
    return torch.from_numpy(nodes), torch.from_numpy(weights / weights.sum())


class _Nodes(NamedTuple):
    """The model at every node, with chains × points as its chains."""

    eta: Tensor  # [chains × points, 1, rows]
    extras: Tensor
    outcome: Tensor
    weights: Tensor  # the rows' own, times their group's `shares`
    units: Tensor  # [chains, points, groups]
    shares: Tensor  # [chains, points, groups]: the posterior's mass
    value: Tensor  # [chains]


class Quadrature(Laplace):
    """Each group's integral by a rule that is centred on its mode and scaled to its curvature."""

    def __init__(
        self,
        model: MixedModel,
        variances: Variances,
        nudges: Tensor,
        points: int,
        units: Sequence[Tensor] = (),
    ) -> None:
        super().__init__(model, variances, nudges, units)
        self.points, self.grouping = points, model.groupings.main
        if points >= LEAST_FOR_MOMENTS:
            self.inner_tolerance = 1e-3  # the rule barely depends on its centre

    @property
    def steps_a_hessian(self) -> int:
        return LEAST_STEPS_A_HESSIAN

    def points_needed(self, theta: Tensor) -> int:
        eta, extras, roots, _ = self._at_mode(theta)
        widest = (self._system(eta, extras, roots).inverse_root * roots[0][:, None]).abs().max()
        return next(points for most, points in POINTS_BY_WIDTH if not widest > most)

    def _integral(
        self,
        eta: Tensor,
        extras: Tensor,
        roots: list[Tensor],
        units: list[Tensor],
        system: System,
        residuals: Tensor,
        by_extra: Tensor,
    ) -> Integral:
        at = self._nodes(eta, extras, roots[0], units[0], system)
        residuals, by_cut = self.model.family.score(*at[:4])
        residuals = residuals.view(len(eta), self.points, -1)
        scores = self._total(residuals)
        slopes = roots[0] * scores - at.shares * at.units
        return Integral(
            at.value,
            residuals.sum(1, keepdim=True),
            by_extra if by_cut is None else self._over_nodes(by_cut),
            [(scores * at.units).sum((1, 2), keepdim=True)],
            [slopes.sum(1)[..., None]],
            1 + (slopes * (at.units - units[0].mT)).sum(1),
        )

    def _second_order(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """By Louis's identity: the mean curvature less the variance of the score."""
        if self.points < LEAST_FOR_MOMENTS:
            return super()._second_order(theta)
        eta, extras, roots, units = self._at_mode(theta)
        at = self._nodes(eta, extras, roots[0], units[0], self._system(eta, extras, roots))
        design = self.model.batch.block.dense()
        scores = self._scores(at, design)
        centred = (scores - (scores * at.shares[:, None]).sum(2, keepdim=True)).flatten(2)
        hessian = (
            self._mean_curvature(at, design)
            - centred * at.shares.view(len(eta), 1, -1) @ centred.mT
        )
        gradient = (scores * at.shares[:, None]).sum((2, 3))
        stretch = self.variances.bases[0][0, 0] * theta[:, -1].cosh()
        hessian[:, -1] *= stretch[:, None]
        hessian[:, :, -1] *= stretch[:, None]
        hessian[:, -1, -1] -= gradient[:, -1] * roots[0][:, 0, 0]
        gradient[:, -1] *= stretch
        return gradient, self._basis.mT @ hessian @ self._basis

    def _scores(self, at: _Nodes, design: Tensor) -> Tensor:
        """By coefficients, extras and SD at each node: [chains, size, points, groups]."""
        family, batch, shape = self.model.family, self.model.batch, at.shares.shape[:2]
        weights = self._repeated(batch.weights)
        residuals = family.score(at.eta, at.extras, at.outcome, weights)[0].view(*shape, -1)
        columns = design.mT.contiguous()
        by_column = [self._total(columns * node[:, None]) for node in residuals.unbind(1)]
        scores = [torch.stack(by_column, dim=2)]
        nudge = 1e-5  # a family's own score by its extras is summed over all groups
        for way in torch.eye(family.extras).to(design) * nudge:
            up, down = (
                family.log_likelihood(at.eta, at.extras + s, at.outcome) for s in (way, -way)
            )
            scores.append(
                self._total(((up - down) * weights).view(*shape, -1))[:, None] / nudge / 2
            )
        return torch.cat([*scores, (self._total(residuals) * at.units)[:, None]], dim=1)

    def _mean_curvature(self, at: _Nodes, design: Tensor) -> Tensor:
        chains, width = len(at.units), design.shape[2]
        only = torch.zeros(2, 1, dtype=torch.int64, device=design.device)
        found = self.model.family.curvature(*at[:4], only)
        weights, units = found.eta.view(chains, self.points, -1), self._spread(at.units)
        hessian = design.new_zeros(chains, self.size, self.size)
        hessian[:, :width, :width] = cross_product(design * weights.sum(1)[..., None], design)
        hessian[:, :width, :width] += self.model.precision.diag()
        hessian[:, -1:, :width] = (weights * units).sum(1, keepdim=True) @ design
        hessian[:, -1, -1] = (self._total(weights) * at.units.square()).sum((1, 2))
        if found.mixed is not None and found.extras is not None:
            hessian[:, width:-1, :width] = self._over_nodes(found.mixed) @ design
            hessian[:, width:-1, width:-1] = self._over_nodes(found.extras)
            by_unit = found.mixed @ units.flatten(0, 1)[..., None]
            hessian[:, -1, width:-1] = self._over_nodes(by_unit)[..., 0]
        return hessian.tril() + hessian.tril(-1).mT

    def _nodes(
        self, eta: Tensor, extras: Tensor, sd: Tensor, mode: Tensor, system: System
    ) -> _Nodes:
        nodes, masses = (part.to(eta)[:, None] for part in normal_rule(self.points))
        batch = self.model.batch
        offsets = system.inverse_root[:, None, :, 0, 0] * nodes
        units = mode.mT + offsets
        etas = self._spread(sd * offsets).add_(eta).flatten(0, 1)[:, None]
        extras, outcome = extras.repeat_interleave(self.points, 0), self._repeated(batch.outcome)
        by_row = self.model.family.log_likelihood(etas, extras, outcome)
        by_group = self._total(by_row.view(*units.shape[:2], -1).mul_(batch.weights[:, None]))
        heights = by_group + (nodes.square() - units.square()) / 2 + masses.log()
        shares = heights.softmax(1)
        weights = self._spread(shares).mul_(batch.weights[:, None]).flatten(0, 1)
        return _Nodes(etas, extras, outcome, weights, units, shares, heights.logsumexp(1).sum(1))

    def _total(self, values: Tensor) -> Tensor:
        return total(values, self.grouping.codes, self.grouping.count)

    def _spread(self, values: Tensor) -> Tensor:
        return spread(values, self.grouping.codes)

    def _repeated(self, values: Tensor) -> Tensor:
        return values if len(values) == 1 else values.repeat_interleave(self.points, 0)

    def _over_nodes(self, values: Tensor) -> Tensor:
        return values.unflatten(0, (-1, self.points)).sum(1)
