"""A marginal likelihood as the Newton solver sees it, and Laplace's approximation to it.

Parameters `theta` are [chains, size]: those of the fixed part's posterior, then the variances'.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gpuimpute.models.mixed.model import MixedModel
from gpuimpute.models.mixed.system import System
from gpuimpute.models.mixed.variances import Variances

NUDGE = 1e-5  # for differences of the gradient, in standard errors of the plain regression
LEAST_EIGENVALUE = 1e-12
LEAST_STEPS_A_HESSIAN = 5
MOST_WARM_STEPS, MOST_COLD_STEPS = 20, 100


class Solution(NamedTuple):
    """What a marginal likelihood knows at its maximum."""

    fixed: Tensor  # [chains, size of the fixed part]
    covariance: Tensor | None  # of those
    scale: Tensor  # [chains]: the residual SD, or 1; it multiplies each Λ
    units: list[Tensor]  # the modes of u, in units of the scale
    system: System
    log_likelihood: Tensor


class Marginal(ABC):
    def __init__(self, model: MixedModel, variances: Variances, nudges: Tensor) -> None:
        """`nudges` is a rough root of the covariance of the leading, fixed parameters."""
        self.model, self.variances, self.edge = model, variances, len(nudges)
        self.size = self.edge + variances.size
        self._basis = torch.block_diag(nudges, torch.eye(variances.size).to(nudges))

    @abstractmethod
    def evaluate(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """The log likelihood [chains] and its gradient."""

    @abstractmethod
    def solution(self, theta: Tensor, with_covariance: bool) -> Solution: ...

    @property
    def steps_a_hessian(self) -> int:
        """About what one costs: a gradient for each parameter, if they cannot go together."""
        return max(LEAST_STEPS_A_HESSIAN, self.size // self._nudges_at_once)

    def dispersion(self, value: Tensor) -> Tensor:
        return torch.ones_like(value)

    def hessian(self, theta: Tensor, in_float64: bool = True) -> Tensor:
        """Minus the second derivative, made positive definite away from the maximum."""
        gradient, whitened = self._second_order(theta)
        # This keeps a step in a variance's parameter below 1, and vanishes at the maximum.
        whitened.diagonal(dim1=1, dim2=2)[:, self.edge :] += gradient[:, self.edge :].abs() / 2
        values, vectors = torch.linalg.eigh((whitened + whitened.mT).nan_to_num(0, 0, 0) / 2)
        vectors = torch.linalg.solve(self._basis.mT, vectors)
        return vectors * values.abs().clamp(min=LEAST_EIGENVALUE)[:, None] @ vectors.mT

    def _second_order(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient, and minus the second derivative along the basis."""
        ways = torch.nn.functional.pad(NUDGE * self._basis.mT, (0, 0, 1, 0))
        nearby = (theta + some for some in ways.split(self._nudges_at_once))
        gradients = torch.cat([self._gradient(own) for own in nearby]).view(-1, *theta.shape)
        falls = (gradients[0] - gradients[1:]).transpose(0, 1)
        return gradients[0], falls @ self._basis / NUDGE

    def _gradient(self, theta: Tensor) -> Tensor:
        """At points that are only looked at."""
        return self.evaluate(theta)[1]

    @property
    def _nudges_at_once(self) -> int:
        """A model of one chain takes them as chains, since a small one's time is all overhead."""
        return self.model.chains_at_once() if self.model.chains == 1 else 1


class Integral(NamedTuple):
    """The log integral over the effects, less its -½ log det H, and its partial derivatives."""

    value: Tensor
    by_eta: Tensor
    by_extra: Tensor
    by_root: list[Tensor]
    by_unit: list[Tensor]  # by the centre of the rule
    by_width: Tensor | float  # by each main group's -½ log det


class Laplace(Marginal):
    """ℓ(û) - ½ |û|² - ½ log det H(û) at the mode û, with its exact gradient."""

    inner_tolerance = 1e-6  # of the last step in any linear predictor

    def __init__(
        self, model: MixedModel, variances: Variances, nudges: Tensor, units: Sequence[Tensor] = ()
    ) -> None:
        super().__init__(model, variances, nudges)
        groupings = model.groupings
        shapes = zip(groupings.each, groupings.widths, strict=True)
        self.units = list(units) or [nudges.new_zeros(1, g.count, width) for g, width in shapes]
        self.fixed = model.fixed

    def evaluate(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        model, groupings = self.model, self.model.groupings
        eta, extras, roots, units = self._at_mode(theta)
        with torch.enable_grad():
            leaves = [leaf.detach().requires_grad_() for leaf in (eta, extras, *roots)]
            curvature = model.curvature(*leaves[:2])
            system = System(groupings, groupings.products(curvature.eta), leaves[2:])
            with torch.no_grad():
                residuals, by_extra = model.score(eta, extras)
                scores = groupings.transposed(residuals)
                found = self._integral(eta, extras, roots, units, system, residuals, by_extra)
            weighted = (system.main_log_det * found.by_width).sum() + system.minor_log_det.sum()
            by_eta, by_extra, *by_root = torch.autograd.grad(
                weighted / -2, leaves, materialize_grads=True
            )
        with torch.no_grad():
            # The mode moves with the parameters, and the determinant with the mode.
            parts = zip(groupings.transposed(by_eta), roots, found.by_unit, strict=True)
            adjoint = system.solve([slope @ root + own for slope, root, own in parts])
            moved = groupings.product(roots, adjoint)
            by_eta = by_eta - (curvature.eta * moved[:, None]).sum(2)
            if curvature.mixed is not None:
                by_extra = by_extra - (curvature.mixed * moved).sum(2)
            for at, slope in enumerate(groupings.transposed(by_eta)):
                by_root[at] = by_root[at] + found.by_root[at]
                by_root[at] += slope.mT @ units[at] + scores[at].mT @ adjoint[at]
            pull = self.fixed.prior_times(theta[:, : self.edge])
            by_column = model.batch.block.transposed(by_eta + found.by_eta).flatten(1)
            by_fixed = torch.cat([by_column, by_extra + found.by_extra], dim=1) - pull
            by_variance = self.variances.chain_rule(theta[:, self.edge :], by_root)
            value = found.value - (system.log_det + (pull * theta[:, : self.edge]).sum(1)) / 2
        return value, torch.cat([by_fixed, by_variance], dim=1)

    def solution(self, theta: Tensor, with_covariance: bool) -> Solution:
        self.inner_tolerance = Laplace.inner_tolerance
        eta, extras, roots, units = self._at_mode(theta)
        system = self._system(eta, extras, roots)
        found = self._integral(eta, extras, roots, units, system, *self.model.score(eta, extras))
        covariance = None
        if with_covariance:
            covariance = torch.linalg.inv_ex(self.hessian(theta))[0][:, : self.edge, : self.edge]
        value = found.value - system.log_det / 2
        ones = torch.ones_like(value)
        return Solution(theta[:, : self.edge], covariance, ones, units, system, value)

    def _gradient(self, theta: Tensor) -> Tensor:
        units, gradient = self.units, self.evaluate(theta)[1]
        if len(theta) > self.model.chains:
            self.units = units
        return gradient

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
        value = self.model.log_likelihood(eta, extras)
        value = value - sum(unit.square().sum((1, 2)) for unit in units) / 2
        scores = self.model.groupings.transposed(residuals)
        by_root = [score.mT @ unit for score, unit in zip(scores, units, strict=True)]
        return Integral(value, residuals, by_extra, by_root, [0 * unit for unit in units], 1.0)

    def _system(self, eta: Tensor, extras: Tensor, roots: list[Tensor]) -> System:
        groupings = self.model.groupings
        return System(groupings, groupings.products(self.model.curvature(eta, extras).eta), roots)

    def _at_mode(self, theta: Tensor) -> tuple[Tensor, Tensor, list[Tensor], list[Tensor]]:
        """The linear predictors, extras, each Λ and the modes of u. A failure gives NaN."""
        coefficients, extras = self.fixed.unpack(theta[:, : self.edge])
        roots = self.variances.roots(theta[:, self.edge :])
        fixed = self.model.batch.eta(coefficients)
        eta, units, settled = self._climb(fixed, extras, roots, self.units, MOST_WARM_STEPS)
        if not settled.all():  # the last modes can be far off after a long step in `theta`
            cold = [unit.where(settled, 0) for unit in units]
            eta, units, settled = self._climb(fixed, extras, roots, cold, MOST_COLD_STEPS)
            eta = eta.masked_fill(~settled, torch.nan)
        self.units = [unit.where(settled, 0) for unit in units]
        return eta, extras, roots, units

    def _climb(
        self, fixed: Tensor, extras: Tensor, roots: list[Tensor], units: list[Tensor], most: int
    ) -> tuple[Tensor, list[Tensor], Tensor]:
        """Newton steps in u: the linear predictors, u, and whether each chain has settled."""
        model, groupings = self.model, self.model.groupings
        eta = fixed + groupings.product(roots, units)
        for _ in range(most):
            scores = groupings.transposed(model.score(eta, extras)[0])
            slopes = [s @ root - unit for s, root, unit in zip(scores, roots, units, strict=True)]
            steps = self._system(eta, extras, roots).solve(slopes)
            change = groupings.product(roots, steps)
            reach = change.abs().amax((1, 2), keepdim=True).clamp(min=1e-12)
            # Curvature grows at most e-fold in a unit of eta, so a step of this length gains.
            length = torch.where(reach < 0.5, 1.0, reach.log1p() / reach)
            units = [unit + length * step for unit, step in zip(units, steps, strict=True)]
            eta = eta.addcmul_(length, change)
            if not (reach > self.inner_tolerance).any():
                break
        return eta, units, reach <= self.inner_tolerance
