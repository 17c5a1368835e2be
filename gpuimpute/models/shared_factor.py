"""The factor that the chains and visits of a Laplace posterior share, and the checks of it."""

from dataclasses import dataclass, fields, replace
from math import exp, sqrt

import torch
from torch import Tensor
from torch.nn.functional import pad

from gpuimpute.models.newton import Factor, Mode, factorise
from gpuimpute.models.posterior import Posterior

DIAGONAL_RATIO = 1.25
LEAST_CONTRACTION = 4.0
CALM_RATIO = 1.1
MOST_UNCHECKED = 8  # visits; the interval doubles up to this, and doubles again when calm


@dataclass(frozen=True)
class Laplace:
    """What one conditional model keeps from visit to visit."""

    mode: Tensor  # [chains, size]
    root: Tensor  # [1, size, size]: the shared factor ...
    diagonal: Tensor
    skew: Tensor  # [1, size]: ... and its shift of the mean, in units of `root`
    theta: Tensor  # [chains, size]: the draw
    scale: Tensor  # [chains]: the drawn residual SD, or 1
    anchor: Tensor  # [chains, size]: where a trusted step starts
    fixed: Tensor  # [chains, 1 + size]: the value and gradient there of the rows that it skips
    freedom: float
    visits: int = 0
    factored_at: int = 1
    next_check: int = 2
    fits: bool = True  # whether the shared factor fitted all chains at the last check
    ratio: float = 1.0  # the furthest that a chain's diagonal was from it then
    reach: float = 0.0  # the largest g'H⁻¹g from which one step is known to be enough
    overfitted: bool = False
    converged: bool = True

    def tensors(self) -> dict[str, Tensor]:
        return {
            name: value
            if isinstance(value, Tensor)
            else torch.scalar_tensor(value, dtype=torch.float64)
            for name, value in vars(self).items()
        }

    @classmethod
    def from_tensors(cls, state: dict[str, Tensor]) -> "Laplace":
        def restored(name: str, kind: object) -> object:
            return kind(state[name]) if kind in (int, bool, float) else state[name]

        return cls(*(restored(field.name, field.type) for field in fields(cls)))  # type: ignore[arg-type]

    @property
    def factor(self) -> Factor:
        return Factor(self.root, self.diagonal)


def checked(posterior: Posterior, now: Laplace, found: Mode) -> Laplace:
    """Test the shared factor against every chain, and renew it if that may help."""
    before, after = found.decrements[:2]
    contracts = (after < (before / LEAST_CONTRACTION).clamp(min=0.05)).all()
    diagonal = posterior.diagonal(found.theta)

    def worst_ratio(shared: Tensor) -> float:
        ratios = (diagonal / shared[:, : diagonal.shape[1]]).log().abs()
        return exp(float(ratios.max())) if ratios.numel() else 1.0

    ratio, interval = worst_ratio(now.diagonal), min(now.visits, MOST_UNCHECKED)
    now = replace(now, next_check=now.visits + interval, ratio=ratio)
    if contracts and not stalled(found) and ratio <= DIAGONAL_RATIO:
        if ratio <= CALM_RATIO and now.visits > 1:
            now = replace(now, next_check=now.visits + min(3 * now.visits, 2 * MOST_UNCHECKED))
        # Half of what the measured contraction allows, and near the steps that were measured.
        reach = min(
            float((before / after.clamp(min=1e-9)).min()) / 2, 16 * float(before.max()) + 16
        )
        return replace(now, fits=True, reach=reach)
    now = replace(now, fits=False, reach=0.0)
    if now.visits < 2 * now.factored_at:
        return now
    central = _most_central(diagonal)
    if worst_ratio(diagonal[central]) <= DIAGONAL_RATIO:  # the chains have moved together
        now = replace(now, next_check=now.visits + 1)
    pilot, mode = posterior.of_chains(central), found.theta[central]
    factor = factorise(pilot, mode)
    skew, overfitted = skew_of(pilot, mode, factor)
    now = replace(now, root=factor.root, diagonal=factor.diagonal, factored_at=now.visits)
    return replace(now, skew=skew, overfitted=overfitted, freedom=freedom_of(pilot, factor))


def stalled(found: Mode) -> bool:
    """Whether a later step gained little. No diagonal shows a misfit among collinear predictors."""
    if len(found.decrements) < 4:
        return False
    worst = torch.stack(found.decrements[1:-1]).amax(1)
    return bool((worst[1:] > worst[:-1] / LEAST_CONTRACTION).any())


def _most_central(diagonal: Tensor) -> slice:
    """The chain whose diagonal is nearest to all the others."""
    logs = pad(diagonal.log(), (1, 0))  # a model may have no coefficient
    chain = int(torch.maximum(logs.amax(0) - logs, logs - logs.amin(0)).amax(1).argmin())
    return slice(chain, chain + 1)


def skew_of(posterior: Posterior, mode: Tensor, factor: Factor) -> tuple[Tensor, bool]:
    """The mean less the mode, -½ V ∇ log det H, in units of the root; and whether it was capped."""
    if posterior.family.has_dispersion:
        return torch.zeros_like(mode), False
    skew = factor.whiten(posterior.log_det_gradient(mode, factor.covariance)) * -0.5
    # The expansion overshoots on wide data.
    excess = (skew.norm(dim=1, keepdim=True) / sqrt(posterior.size)).clamp(min=1)
    return skew / excess, bool((excess > 1).any())


def freedom_of(posterior: Posterior, factor: Factor) -> float:
    """Those of a linear model's variance: the rows, less the effective number of coefficients."""
    if not posterior.family.has_dispersion:
        return 0.0
    used = posterior.size - float(factor.root[0].square().sum(1) @ posterior.precision)
    # Where coefficients use up most rows, the prior's own n degrees of freedom are right.
    return max(posterior.rows - used, used)
