"""What the logistic models share: their likelihood with a penalty by chain, and their result."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuimpute.errors import FitError
from gpuimpute.models.families import Binomial
from gpuimpute.models.newton import factorise, find_mode
from gpuimpute.models.posterior import Batch, Posterior
from gpuimpute.prediction.encoding import Predictors, Term
from gpuimpute.prediction.resampling import Training
from gpuimpute_kernels.block import Block
from gpuimpute_kernels.devices import tile_elements

# A normal prior of SD 10 barely moves an estimate, and keeps it finite under separation.
VAGUE, VAGUE_INTERCEPT = 1e-2, 1e-6
# Of g'H⁻¹g. A chain that starts from another fold's fit must keep no trace of that fold's rows.
ACROSS_FOLDS, WITHIN_FOLD = 1e-5, 1e-2
TRACE = 0.01  # the most that may be left of a coefficient that only held-out rows tell of
SHARED_STEPS = 9  # after which the chains still on their way get Hessians of their own


@dataclass(frozen=True)
class Linear:
    terms: tuple[Term, ...]
    theta: Tensor  # [chains, width]

    def log_odds(self, rows: Predictors, copies: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        blocks = blocks_of(rows, self.terms, copies, self.theta.device)
        parts = [block.product(self.theta[:, None])[:, 0] for block in blocks]
        return torch.cat(parts, dim=1).cpu().numpy()


@dataclass(frozen=True)
class Penalised:
    """A log likelihood less ½ Σ precision θ², as the solver's objective."""

    likelihood: Posterior
    precision: Tensor  # [chains, width]
    curvature: Tensor | None = None  # [chains or 1, width, width], in place of the likelihood's

    @property
    def size(self) -> int:
        return self.likelihood.size

    def evaluate(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = self.likelihood.evaluate(theta)
        pull = self.precision * theta
        return value - (pull * theta).sum(1) / 2, gradient - pull

    def hessian(self, theta: Tensor, in_float64: bool = True) -> Tensor:
        own = self.likelihood.hessian(theta) if self.curvature is None else self.curvature
        return own + self.precision.diag_embed()

    def dispersion(self, value: Tensor) -> Tensor:
        return torch.ones_like(value)

    def of_chains(self, chains: Any) -> "Penalised":
        """`chains` is a slice or an index."""
        likelihood = self.likelihood
        batches = [batch.of_chains(chains) for batch in likelihood.batches()]
        return Penalised(replace(likelihood, batches=lambda: batches), self.precision[chains])

    @property
    def least_pull(self) -> Tensor:
        """The penalty's gradient at a coefficient of `TRACE`: [chains, width]."""
        return self.precision * TRACE

    def mode(self, start: Tensor, curvature: Tensor, tolerance: float) -> Tensor:
        """From near the mode, where the likelihood has roughly that curvature."""
        alike = len(curvature) == 1 and bool((self.precision == self.precision[:1]).all())
        rough = Penalised(self.likelihood, self.precision[: 1 if alike else None], curvature)
        found = find_mode(
            self,
            start,
            factorise(rough, start),
            tolerance=tolerance,
            refresh_every=SHARED_STEPS + 1,
            most_steps=SHARED_STEPS,
        )
        theta, late = found.theta + found.step, (~found.converged).nonzero()[:, 0]
        if len(late):
            rest = self.of_chains(late)
            found = find_mode(rest, found.theta[late], tolerance=tolerance, refresh_every=5)
            if not found.converged.all():
                raise FitError("A logistic regression did not converge. Try the model 'ridge'.")
            theta[late] = found.theta + found.step
        return theta

    def pilot(self) -> tuple[Tensor, Tensor]:
        """A start for all chains and a curvature, from a rough fit of the first one alone."""
        first = self.of_chains(slice(1))
        rough = find_mode(first, null_fit(first.likelihood), tolerance=0.5, refresh_every=3)
        theta = rough.theta + rough.step
        return theta, first.likelihood.hessian(theta)


def blocks_of(
    rows: Predictors, terms: tuple[Term, ...], copies: np.ndarray, device: torch.device
) -> list[Block]:
    return rows.blocks(terms, copies, tile_elements(device) // 512, device)


def likelihood_of(training: Training, terms: tuple[Term, ...]) -> Posterior:
    blocks = blocks_of(training.predictors, terms, training.copies, training.device)
    sizes, width = [len(block) for block in blocks], blocks[0].width
    parts = zip(blocks, training.outcome.split(sizes, 1), training.weights.split(sizes, 1))  # noqa: B905
    batches = [Batch(block, y, weights.contiguous()) for block, y, weights in parts]
    columns = torch.arange(width, device=training.device)
    flat = torch.zeros(width, dtype=torch.float64, device=training.device)
    return Posterior(Binomial(), lambda: batches, width, columns, flat)


def vague_precision(width: int, device: torch.device) -> Tensor:
    precision = torch.full((width,), VAGUE, dtype=torch.float64, device=device)
    precision[0] = VAGUE_INTERCEPT
    return precision


def null_fit(likelihood: Posterior) -> Tensor:
    """Each chain's fit with an intercept alone."""
    batches = list(likelihood.batches())
    cases = torch.stack([(batch.weights * batch.outcome).sum(1) for batch in batches]).sum(0)
    share = cases / torch.stack([batch.weights.sum(1) for batch in batches]).sum(0)
    return torch.nn.functional.pad(share.logit()[:, None], (0, likelihood.size - 1))
