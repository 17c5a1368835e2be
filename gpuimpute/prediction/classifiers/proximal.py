"""Proximal Newton steps, for a smooth objective less Σ penalty |θ|, in all chains at once."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gpuimpute.errors import FitError
from gpuimpute.prediction.classifiers.linear import SHARED_STEPS, Penalised

ROUNDING = 1e-6
MOST_HESSIANS = 50
MOST_HALVINGS = 30
SPLITTING_ROUNDS, MOST_SPLITTINGS = 40, 25
MOST_CROSSINGS = 4
COUPLING = 0.15  # of the splitting, as a share of the Hessian's diagonal


@dataclass(frozen=True)
class Proximal:
    smooth: Penalised
    penalty: Tensor  # [chains, width]

    def of_chains(self, chains: Tensor) -> "Proximal":
        return Proximal(self.smooth.of_chains(chains), self.penalty[chains])

    @property
    def least_pull(self) -> Tensor:
        return self.smooth.least_pull + self.penalty

    def pilot(self) -> tuple[Tensor, Tensor]:
        return self.smooth.pilot()

    def mode(self, theta: Tensor, curvature: Tensor, tolerance: float) -> Tensor:
        """Step until step' H step < `tolerance`. `curvature` is roughly the likelihood's."""
        hessian = replace(self.smooth, curvature=curvature).hessian(theta)
        theta, rest = theta.clone(), self
        late = torch.arange(len(theta), device=theta.device)
        for _ in range(MOST_HESSIANS):
            theta[late], converged = rest._steps(theta[late], hessian, tolerance)
            if converged.all():
                return theta
            rest = self.of_chains(late := late[~converged])
            hessian = rest.smooth.hessian(theta[late])
        raise FitError("A lasso or elastic net did not converge. Give it larger penalties.")

    def _steps(self, theta: Tensor, hessian: Tensor, tolerance: float) -> tuple[Tensor, Tensor]:
        coupling = COUPLING * hessian.diagonal(dim1=1, dim2=2)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(hessian + coupling.diag_embed()))
        value, gradient = self._evaluate(theta)
        for _ in range(SHARED_STEPS):
            step = self._target(theta, gradient, hessian, inverse, coupling) - theta
            converged = (_times(hessian, step) * step).sum(1) < tolerance
            if converged.all():
                return theta + step, converged
            theta, value, gradient = self._ascend(theta, value, step)
        return theta, converged

    def _evaluate(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = self.smooth.evaluate(theta)
        return value - (self.penalty * theta.abs()).sum(1), gradient

    def _target(
        self, theta: Tensor, gradient: Tensor, hessian: Tensor, inverse: Tensor, coupling: Tensor
    ) -> Tensor:
        """Near the maximum of the quadratic model less the penalty, by Douglas-Rachford splitting.

        The start is a fixed point exactly if `theta` is the maximum, so few rounds are enough.
        """
        reach, pull = self.penalty / coupling, gradient + _times(hessian, theta)
        sparse, dual = theta, gradient / coupling
        for _ in range(MOST_SPLITTINGS):
            for _ in range(SPLITTING_ROUNDS):
                moved = _times(inverse, pull.addcmul(coupling, sparse - dual)).add_(dual)
                dual = moved.clamp(-reach, reach)
                sparse = moved - dual
            target = self._on_support(sparse, pull, hessian)
            step = target - theta
            smooth_gain = (gradient - _times(hessian, step) / 2) * step
            gain = (smooth_gain - self.penalty * (target.abs() - theta.abs())).sum(1)
            if (gain >= -ROUNDING).all():  # with more columns than rows it can go downhill at first
                break
        return target

    def _on_support(self, point: Tensor, pull: Tensor, hessian: Tensor) -> Tensor:
        """Newton steps that keep each sign, and stop where a coefficient reaches zero.

        Splitting finds the signs, but only creeps along collinear columns.
        """
        for _ in range(MOST_CROSSINGS):
            free, slope = (point != 0) | (self.penalty == 0), self.penalty * point.sign()
            own = hessian * (free[:, None] & free[..., None]) + (~free).diag_embed()
            lower = torch.linalg.cholesky_ex(own)[0]
            best = torch.cholesky_solve(((pull - slope) * free)[..., None], lower)[..., 0]
            crossings = torch.where(best * slope < 0, point / (point - best), torch.inf)
            length = crossings.amin(1, keepdim=True).clamp(max=1)
            point = point.lerp(best, length).masked_fill(crossings <= length, 0)
            if (length == 1).all():
                break
        return point

    def _ascend(self, theta: Tensor, value: Tensor, step: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        for _ in range(MOST_HALVINGS):
            reached, gradient = self._evaluate(theta + step)
            gained = reached >= value - ROUNDING
            if gained.all():
                return theta + step, reached, gradient
            step = torch.where(gained[:, None], step, step / 2)
        raise FitError("A lasso or elastic net has a likelihood that is not finite.")


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (vectors[:, None] @ matrices)[:, 0]
