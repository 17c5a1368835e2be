"""The linear mixed model, with its coefficients and residual variance profiled out.

The rows are read once. Each evaluation works on cross-products alone.
"""

from math import log, pi

import torch
from torch import Tensor

from gpuimpute.models.mixed.grouping import total
from gpuimpute.models.mixed.marginal import Marginal, Solution
from gpuimpute.models.mixed.model import MixedModel
from gpuimpute.models.mixed.system import System
from gpuimpute.models.mixed.variances import Variances
from gpuimpute_kernels.gram import cross_product


class Linear(Marginal):
    """Its parameters are the variances' alone, relative to the residual variance."""

    def __init__(self, model: MixedModel, variances: Variances, near: Tensor, reml: bool) -> None:
        """`near` [chains, width] are rough coefficients, whose residuals lose fewer digits."""
        super().__init__(model, variances, near.new_zeros(0, 0))
        batch, self.near, self.reml = model.batch, near, reml
        residuals = batch.outcome[:, None] - batch.eta(near[:, None])
        design = batch.block.dense().mT.expand(len(near), -1, -1)
        columns = torch.cat([design, residuals], dim=1)
        weighted = columns * batch.weights[:, None]
        prior = torch.cat(
            [torch.eye(near.shape[1]).to(near).expand(len(near), -1, -1), -near[:, None]], 1
        )
        self.gram = cross_product(weighted.mT, columns.mT) + prior * model.precision @ prior.mT
        self.sums = [
            total(g.times_terms(weighted[:, :, None]), g.codes, g.count).permute(0, 3, 2, 1)
            for g in model.groupings.each
        ]
        weights = batch.weights.expand(len(near), -1)
        self.products = model.groupings.products(weights[:, None, None])
        self.freedom = (weights > 0).sum(1).double() - reml * near.shape[1]
        self.log_weights = weights.where(weights > 0, 1).log().sum(1)

    def evaluate(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            leaf = theta.detach().requires_grad_()
            value = self._profile(leaf)[0]
            return value.detach(), torch.autograd.grad(value.sum(), leaf)[0]

    def solution(self, theta: Tensor, with_covariance: bool) -> Solution:
        value, lower, white, system = self._profile(theta)
        corner, scale = lower[:, :-1, :-1], lower[:, -1, -1] / self.freedom.sqrt()
        step = torch.linalg.solve_triangular(corner.mT, lower[:, -1:, :-1].mT, upper=True)
        left = (white[..., -1:] - white[..., :-1] @ step) / scale[:, None, None]
        units = [unit[..., 0] for unit in system.colour(left)]
        covariance = torch.cholesky_inverse(corner) * scale[:, None, None].square()
        return Solution(self.near + step[..., 0], covariance, scale, units, system, value)

    def _profile(self, theta: Tensor) -> tuple[Tensor, Tensor, Tensor, System]:
        """The likelihood, the factor of [X y]'V⁻¹[X y], L⁻¹Λ'Z'[X y], and the system."""
        roots = self.variances.roots(theta)
        system = System(self.model.groupings, self.products, roots)
        pairs = zip(roots, self.sums, strict=True)
        white = system.whiten([torch.einsum("cde,cgdp->cgep", *pair) for pair in pairs])
        lower, failed = torch.linalg.cholesky_ex(self.gram - white.mT @ white)
        logs = 2 * lower.diagonal(dim1=1, dim2=2).log()
        deviance = self.freedom * (1 + log(2 * pi) + logs[:, -1] - self.freedom.log())
        deviance = deviance + system.log_det - self.log_weights + self.reml * logs[:, :-1].sum(1)
        return (deviance / -2).masked_fill(failed > 0, torch.nan), lower, white, system
