"""The ordinal family in which predictors also widen or narrow the spread of the answers."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from gpuimpute.models.families import Curvature, Ordinal, by_level, by_row, logistic_density

# The log scale levels off at this, so that a far-out predictor cannot make answers certain.
MOST_LOG_SCALE = 2.0
WIDEST_GAP = 30.0  # as good as endless, without an overflow


class _Answers(NamedTuple):
    """Where each row's answer lies. All but the first are [chains, rows]."""

    indicators: Tensor
    upper: Tensor  # the threshold above it, less the location, over the scale
    lower: Tensor
    gap: Tensor  # upper - lower, without the rounding
    steepness: Tensor  # 1 / scale
    bend: Tensor  # the derivative of the log scale by the second output


class ScaledOrdinal(Ordinal):
    """logit P(y <= k) = (extras_k - eta_0) / scale, with log scale = 2 tanh(eta_1 / 2)

    The likelihood is not concave, so the curvature is Gauss and Newton's: that of the three terms
    in upper, lower and gap, times the products of their gradients. It has the same expectation.
    """

    outputs = 2

    def log_likelihood(self, eta: Tensor, extras: Tensor, outcome: Tensor) -> Tensor:
        at = self._answers(eta, extras, outcome)
        return logsigmoid(at.upper) + logsigmoid(-at.lower) + (-torch.expm1(-at.gap)).log()

    def score(
        self, eta: Tensor, extras: Tensor, outcome: Tensor, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        at = self._answers(eta, extras, outcome)
        above, below, widening = (-at.upper).sigmoid_(), at.lower.sigmoid(), _widening(at.gap)
        by_scale = (at.lower * below - at.upper * above - at.gap * widening) * at.bend
        by_eta = torch.stack([(below - above) * at.steepness, by_scale], dim=1)
        pulls = torch.stack([above + widening, below + widening], dim=1)
        upper, lower = by_level(pulls * (at.steepness * weights)[:, None], at.indicators).unbind(1)
        return by_eta.mul_(weights[:, None]), upper[:, :-1] - lower[:, 1:]

    def curvature(
        self, eta: Tensor, extras: Tensor, outcome: Tensor, weights: Tensor, pairs: Tensor
    ) -> Curvature:
        at = self._answers(eta, extras, outcome)
        upper, lower, gap = _densities(at, weights)
        squared, both = at.steepness.square(), at.steepness * at.bend
        location, scale = _own(at, upper, lower, gap)
        crossed = (upper * at.upper + lower * at.lower) * both
        is_under, is_over = at.indicators[:, :-1], at.indicators[:, 1:]

        def by_cut(above: Tensor, below: Tensor) -> Tensor:
            return above[:, None] * is_under + below[:, None] * is_over

        at_cut, stretch = by_cut(upper * squared, lower * squared), gap * at.gap
        by_scale = by_cut((upper * at.upper + stretch) * both, (lower * at.lower - stretch) * both)
        stiffness = by_level((gap * squared)[:, None], at.indicators)[:, 0, 1:-1]
        return Curvature(
            torch.stack([location, crossed, scale], dim=1).index_select(1, pairs.sum(0)),
            -torch.stack([at_cut, by_scale], dim=2).flatten(1, 2),
            self._among_cuts(at_cut, stiffness),
        )

    def own_curvature(
        self, eta: Tensor, extras: Tensor, outcome: Tensor, weights: Tensor
    ) -> Tensor:
        at = self._answers(eta, extras, outcome)
        return torch.stack(_own(at, *_densities(at, weights)), dim=1)

    def probabilities(self, eta: Tensor, extras: Tensor) -> Tensor:
        steepness = (-_log_scale(eta[:, 1:])).exp()
        cuts = extras.sort(dim=1).values.to(eta.dtype)[..., None]
        return self._between((cuts - eta[:, :1]) * steepness, cuts.diff(dim=1) * steepness)

    def coupling(self, device: torch.device | None = None) -> Tensor:
        return torch.eye(self.outputs, dtype=torch.float64, device=device)

    def _answers(self, eta: Tensor, extras: Tensor, outcome: Tensor) -> _Answers:
        indicators, log_scale = self.indicators(outcome), _log_scale(eta[:, 1])
        steepness = (-log_scale).exp()
        upper, lower = (self._margins(eta[:, :1], extras, indicators) * steepness[:, None]).unbind(
            1
        )
        # Detached for the same reason as in the plain family.
        gaps = pad(extras.detach().diff(), (1, 1), value=self._FAR).to(eta.dtype)
        gap = (by_row(gaps[:, None], indicators)[:, 0] * steepness).clamp(max=WIDEST_GAP)
        bend = 1 - (log_scale / MOST_LOG_SCALE).square()
        return _Answers(indicators, upper, lower, gap, steepness, bend)


def _log_scale(output: Tensor) -> Tensor:
    return (output / MOST_LOG_SCALE).tanh() * MOST_LOG_SCALE


def _widening(gap: Tensor) -> Tensor:
    """The derivative of log(1 - exp(-gap))."""
    return 1 / torch.expm1(gap)


def _densities(at: _Answers, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The weighted curvature by upper, by lower and by gap."""
    widening = _widening(at.gap)
    upper, lower = logistic_density(at.upper), logistic_density(at.lower)
    return upper * weights, lower * weights, widening * (1 + widening) * weights


def _own(at: _Answers, upper: Tensor, lower: Tensor, gap: Tensor) -> tuple[Tensor, Tensor]:
    scale = upper * at.upper.square() + lower * at.lower.square() + gap * at.gap.square()
    return (upper + lower) * at.steepness.square(), scale * at.bend.square()
