"""Likelihood families: pointwise functions of the linear predictors, with analytic derivatives.

Shapes: `eta` is [chains, outputs, rows]; `extras` (ordinal thresholds) is [chains, extras];
`outcome` and `weights` are [chains, rows], or [1, rows] when the chains share them. A categorical
outcome holds level codes 0, 1, ... as floats.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad, softplus

from gpuimpute_kernels.gram import cross_product

# Thresholds' gradients are differences of large sums, which float32 holds up to this many rows.
_MOST_UNCHUNKED = 1 << 16


class Curvature(NamedTuple):
    """Minus the second derivatives of the weighted log likelihood."""

    eta: Tensor  # [chains, pairs, rows]: by the two outputs of each pair
    mixed: Tensor | None = None  # [chains, extras × outputs, rows]: by an extra and an output
    extras: Tensor | None = None  # [chains, extras, extras], summed over rows


class Family(ABC):
    outputs = 1
    extras = 0
    has_dispersion = False  # if so, the likelihood is written for a variance of 1

    @abstractmethod
    def log_likelihood(self, eta: Tensor, extras: Tensor, outcome: Tensor) -> Tensor:
        """Of each row, unweighted and up to a constant: [chains, rows]."""

    @abstractmethod
    def score(
        self, eta: Tensor, extras: Tensor, outcome: Tensor, weights: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Weighted derivatives: by `eta`, in its shape, and by `extras`, summed over rows."""

    @abstractmethod
    def curvature(
        self, eta: Tensor, extras: Tensor, outcome: Tensor, weights: Tensor, pairs: Tensor
    ) -> Curvature:
        """`pairs` [2, pairs] lists the pairs of outputs that are wanted."""

    def own_curvature(
        self, eta: Tensor, extras: Tensor, outcome: Tensor, weights: Tensor
    ) -> Tensor:
        """The curvature by each output and itself: [chains, outputs, rows]."""
        same = torch.arange(self.outputs, device=eta.device).expand(2, -1)
        return self.curvature(eta, extras, outcome, weights, same).eta

    def coupling(self, device: torch.device | None = None) -> Tensor:
        """Prior precision among the outputs' coefficients for one predictor: [outputs, outputs]."""
        return torch.ones(1, 1, dtype=torch.float64, device=device)


class Categorical(Family):
    levels: int

    @abstractmethod
    def probabilities(self, eta: Tensor, extras: Tensor) -> Tensor:
        """[chains, levels, rows]"""

    @abstractmethod
    def start(self, shares: Tensor) -> tuple[Tensor, Tensor]:
        """The intercepts [outputs] and extras that fit the levels' shares with no predictor."""

    def indicators(self, outcome: Tensor, first: int = 0) -> Tensor:
        """[chains or 1, levels from `first` on, rows]"""
        codes = torch.arange(first, self.levels, dtype=outcome.dtype, device=outcome.device)
        return (outcome[:, None] == codes[:, None]).to(outcome.dtype)


class Gaussian(Family):
    has_dispersion = True

    def log_likelihood(self, eta: Tensor, extras: Tensor, outcome: Tensor) -> Tensor:
        return (outcome - eta[:, 0]).square() * -0.5

    def score(
        self, eta: Tensor, extras: Tensor, outcome: Tensor, weights: Tensor
    ) -> tuple[Tensor, None]:
        return (outcome[:, None] - eta).mul_(weights[:, None]), None

    def curvature(
        self, eta: Tensor, extras: Tensor, outcome: Tensor, weights: Tensor, pairs: Tensor
    ) -> Curvature:
        return Curvature(weights[:, None].expand_as(eta))


class Poisson(Family):
    def log_likelihood(self, eta: Tensor, extras: Tensor, outcome: Tensor) -> Tensor:
        return outcome * eta[:, 0] - eta[:, 0].exp()

    def score(
        self, eta: Tensor, extras: Tensor, outcome: Tensor, weights: Tensor
    ) -> tuple[Tensor, None]:
        return (outcome[:, None] - eta.exp()).mul_(weights[:, None]), None

    def curvature(
        self, eta: Tensor, extras: Tensor, outcome: Tensor, weights: Tensor, pairs: Tensor
    ) -> Curvature:
        return Curvature(eta.exp() * weights[:, None])


class Binomial(Categorical):
    """logit P(y = 1) = eta"""

    levels = 2

    def log_likelihood(self, eta: Tensor, extras: Tensor, outcome: Tensor) -> Tensor:
        return -softplus(eta[:, 0] * (1 - 2 * outcome), threshold=40)

    def score(
        self, eta: Tensor, extras: Tensor, outcome: Tensor, weights: Tensor
    ) -> tuple[Tensor, None]:
        return (outcome[:, None] - eta.sigmoid()).mul_(weights[:, None]), None

    def curvature(
        self, eta: Tensor, extras: Tensor, outcome: Tensor, weights: Tensor, pairs: Tensor
    ) -> Curvature:
        return Curvature(logistic_density(eta) * weights[:, None])

    def probabilities(self, eta: Tensor, extras: Tensor) -> Tensor:
        return torch.cat([-eta, eta], dim=1).sigmoid_()

    def start(self, shares: Tensor) -> tuple[Tensor, Tensor]:
        return (shares[1:] / shares[0]).log(), shares[:0]


class Multinomial(Categorical):
    """log P(y = k) / P(y = 0) = eta_k, for k = 1, ..., levels - 1"""

    def __init__(self, levels: int) -> None:
        self.levels = levels
        self.outputs = levels - 1

    def log_likelihood(self, eta: Tensor, extras: Tensor, outcome: Tensor) -> Tensor:
        top, _, total = _exponentials(eta)
        return (eta * self.indicators(outcome, 1)).sum(1) - (top + total.log())[:, 0]

    def score(
        self, eta: Tensor, extras: Tensor, outcome: Tensor, weights: Tensor
    ) -> tuple[Tensor, None]:
        _, odds, total = _exponentials(eta)
        observed = self.indicators(outcome, 1) * weights[:, None]
        return odds.mul_(-weights[:, None] / total).add_(observed), None

    def curvature(
        self, eta: Tensor, extras: Tensor, outcome: Tensor, weights: Tensor, pairs: Tensor
    ) -> Curvature:
        _, odds, total = _exponentials(eta)
        share = odds / total
        same = (pairs[0] == pairs[1]).to(eta.dtype)[:, None]
        weighted = (share * weights[:, None]).index_select(1, pairs[0])
        return Curvature(weighted * (same - share.index_select(1, pairs[1])))

    def probabilities(self, eta: Tensor, extras: Tensor) -> Tensor:
        return pad(eta, (0, 0, 1, 0)).softmax(1)

    def start(self, shares: Tensor) -> tuple[Tensor, Tensor]:
        return (shares[1:] / shares[0]).log(), shares[:0]

    def own_curvature(
        self, eta: Tensor, extras: Tensor, outcome: Tensor, weights: Tensor
    ) -> Tensor:
        _, odds, total = _exponentials(eta)
        share = odds.div_(total)
        return share.addcmul_(share, share, value=-1).mul_(weights[:, None])

    def coupling(self, device: torch.device | None = None) -> Tensor:
        # Every level, the first too, has an independent coefficient of half the variance, and the
        # outputs are differences of them. So no result depends on which level comes first.
        return 2 * (torch.eye(self.outputs, dtype=torch.float64, device=device) - 1 / self.levels)


class Ordinal(Categorical):
    """logit P(y <= k) = extras_k - eta

    With u and l the thresholds above and below y, less eta, P(y) is
    sigmoid(u) sigmoid(-l) (1 - exp(l - u)): two logistic terms, and one in the gap alone.
    """

    # Stands for the infinite outer thresholds, which would give NaN in a matrix product.
    _FAR = 1e4

    def __init__(self, levels: int) -> None:
        self.levels = levels
        self.extras = levels - 1

    def log_likelihood(self, eta: Tensor, extras: Tensor, outcome: Tensor) -> Tensor:
        indicators = self.indicators(outcome)
        margins = self._margins(eta, extras, indicators)
        margins[:, 1].neg_()
        by_gap = pad((-torch.expm1(-extras.diff())).log(), (1, 1))[:, None].to(eta.dtype)
        return logsigmoid(margins).sum(1) + by_row(by_gap, indicators)[:, 0]

    def score(
        self, eta: Tensor, extras: Tensor, outcome: Tensor, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        indicators = self.indicators(outcome)
        pulls = self._margins(eta, extras, indicators).sigmoid_()
        pulls[:, 0] -= 1
        pulls *= weights[:, None]
        upper, lower = by_level(pulls, indicators).unbind(1)
        counts = by_level(weights[:, None], indicators)[:, 0]
        widening = counts * pad(1 / torch.expm1(extras.diff()), (1, 1))
        return pulls[:, :1] + pulls[:, 1:], (widening - upper)[:, :-1] - (widening + lower)[:, 1:]

    def curvature(
        self, eta: Tensor, extras: Tensor, outcome: Tensor, weights: Tensor, pairs: Tensor
    ) -> Curvature:
        indicators = self.indicators(outcome)
        density = logistic_density(self._margins(eta, extras, indicators)) * weights[:, None]
        at_cut = density[:, :1] * indicators[:, :-1] + density[:, 1:] * indicators[:, 1:]
        # Detached: a skew shift through this term would add an answer to each rare middle level.
        gaps = extras.detach().diff()
        counts = by_level(weights[:, None], indicators)[:, 0, 1:-1]
        stiffness = counts / (2 * torch.sinh(gaps / 2)).square()
        return Curvature(density.sum(1, keepdim=True), -at_cut, self._among_cuts(at_cut, stiffness))

    def own_curvature(
        self, eta: Tensor, extras: Tensor, outcome: Tensor, weights: Tensor
    ) -> Tensor:
        below = self._margins(eta, extras, self.indicators(outcome)).sigmoid_()
        return below.addcmul_(below, below, value=-1).sum(1, keepdim=True).mul_(weights[:, None])

    def probabilities(self, eta: Tensor, extras: Tensor) -> Tensor:
        # A normal draw of two close thresholds can cross; sorting reflects the gap.
        cuts = extras.sort(dim=1).values.to(eta.dtype)[..., None]
        return self._between(cuts - eta, cuts.diff(dim=1))

    def start(self, shares: Tensor) -> tuple[Tensor, Tensor]:
        return shares.new_zeros(1), shares.cumsum(0)[:-1].logit()

    def _between(self, margins: Tensor, gaps: Tensor) -> Tensor:
        """The levels' probabilities, from logit P(y <= k) [chains, extras, rows] and its steps."""
        below, above = margins.sigmoid(), (-margins).sigmoid()
        by_gap = pad(-torch.expm1(-gaps), (0, 0, 1, 1), value=1.0)
        return pad(below, (0, 0, 0, 1), value=1.0) * pad(above, (0, 0, 1, 0), value=1.0) * by_gap

    def _among_cuts(self, at_cut: Tensor, stiffness: Tensor) -> Tensor:
        """From the curvature at each threshold [chains, extras, rows], and that of each gap."""
        difference = torch.eye(self.extras, dtype=stiffness.dtype, device=at_cut.device).diff(dim=0)
        among_cuts = difference.T @ (stiffness[..., None] * difference)
        return among_cuts + at_cut.sum(2, dtype=torch.float64).diag_embed()

    def _margins(self, eta: Tensor, extras: Tensor, indicators: Tensor) -> Tensor:
        """u and l of each row: [chains, 2, rows]."""
        cuts = [pad(extras, (0, 1), value=self._FAR), pad(extras, (1, 0), value=-self._FAR)]
        return by_row(torch.stack(cuts, dim=1).to(eta.dtype), indicators).sub_(eta)


def logistic_density(eta: Tensor) -> Tensor:
    # Not p (1 - p), which is 0 in float32 from eta = 17 on.
    return eta.sigmoid() * (-eta).sigmoid()


def _exponentials(eta: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The largest log odds, the odds relative to it, and their sum with the first level's."""
    top = eta.detach().amax(1, keepdim=True).clamp_(min=0)
    odds = (eta - top).exp_()
    return top, odds, odds.sum(1, keepdim=True) + (-top).exp_()


def by_row(of_level: Tensor, indicators: Tensor) -> Tensor:
    """Look up [chains, sets, levels] at each row's level: [chains, sets, rows]."""
    return of_level @ indicators.squeeze(0)


def by_level(of_row: Tensor, indicators: Tensor) -> Tensor:
    """Sum [chains, sets, rows] within levels: float64 [chains, sets, levels]."""
    if of_row.shape[2] <= _MOST_UNCHUNKED:
        return (of_row @ indicators.squeeze(0).mT).double()
    if len(indicators) > 1:
        return cross_product(of_row.mT, indicators.mT)
    summed = cross_product(of_row.flatten(0, 1).T[None], indicators.mT)
    return summed.view(*of_row.shape[:2], -1)
