"""Regression for counts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from gpuimpute.errors import InputError
from gpuimpute.methods.base import State, Task, require_flag
from gpuimpute.methods.conditional import Conditional
from gpuimpute.methods.view import Gaps, Rows, View
from gpuimpute.models import families
from gpuimpute.models.posterior import Batch
from gpuimpute.table.variable import Kind
from gpuimpute_kernels import draws

# An outlying predictor must not send a mean far beyond the largest answer.
MOST_EXTRAPOLATION = 4.0
# Stands for no overdispersion, which is the limit of the negative binomial.
LEAST_EXCESS = 1e-6
MOST_COUNT = 1e9


@dataclass(frozen=True)
class Poisson(Conditional):
    """Counts of mean μ = exp(x'β) and variance φμ: Poisson if φ = 1, else negative binomial.

    φ is Pearson's estimate, at least 1, and also widens the draw of β. Without `overdispersed`
    it is 1, and intervals are too short for counts that vary more than a Poisson's do.
    """

    name = "poisson"
    kinds = frozenset({Kind.CONTINUOUS})

    overdispersed: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_flag("overdispersed", self.overdispersed)

    def family(self, levels: int) -> families.Family:
        return families.Poisson()

    def check(self, task: Task) -> None:
        super().check(task)
        answers = task.outcome
        wrong = answers[(answers < 0) | (answers > MOST_COUNT) | (answers != answers.round())]
        if len(wrong):
            raise InputError(
                f"Method 'poisson' is for counts from 0 to {MOST_COUNT:,.0f}, and "
                f"{task.variable.name!r} holds {float(wrong[0]):g}. Use 'pmm' or 'two_part'."
            )

    def batches(self, view: View) -> Iterator[Batch]:
        # Counts in units of their mean, weighted by it: the same fit, with an intercept near 0.
        target = view.target
        if "counts" not in view.site.cache:
            standard, weights = target.spread_out
            counts = (standard * (target.scale / target.centre) + 1).clamp_(min=0)
            view.site.cache["counts"] = counts, weights * target.centre
        counts, weights = view.site.cache["counts"]
        for span, batch in zip(target.selection.spans, view.batches(target), strict=True):
            yield replace(batch, outcome=counts[:, span], weights=weights[:, span])

    def update(self, view: View, state: State, generator: torch.Generator) -> State:
        state, target = super().update(view, state, generator), view.target
        mode, _ = self.posterior(view).unpack(state["mode"])
        dispersion = mode.new_ones(view.chains, 1)
        freedom = len(target.rows) - len(view.site.columns)
        if self.overdispersed and freedom > 0:
            mean = _means(view.donors(target), mode, view)
            pearson = ((target.outcome - mean).square() / mean).sum(1, keepdim=True)
            chi_square = 2 * draws.gamma(torch.full_like(pearson, freedom / 2), generator)
            dispersion = (pearson / chi_square).clamp(min=1)
        coefficients = mode + dispersion.sqrt()[..., None] * (state["coefficients"] - mode)
        return {**state, "coefficients": coefficients, "dispersion": dispersion}

    def draw_column(
        self, view: View, state: State, gaps: Gaps, generator: torch.Generator
    ) -> Tensor:
        mean = _means(gaps.rows, state["coefficients"], view)
        if gaps.shift is not None:
            mean = (mean + gaps.shift).clamp(min=LEAST_EXCESS)
        excess = (state["dispersion"] - 1).clamp(min=LEAST_EXCESS).expand_as(mean)
        drawn = torch.poisson(draws.gamma(mean / excess, generator) * excess, generator)
        whole_range = gaps.target.variable.whole_range
        low, high = torch.zeros_like(drawn), torch.full_like(drawn, torch.inf)
        if gaps.low is not None and gaps.high is not None:
            low, high = low.maximum(gaps.low.ceil()), high.minimum(gaps.high.floor())
        if whole_range:
            high = high.clamp(max=whole_range[1])
        outside = (drawn < low) | (drawn > high)
        if outside.any():
            share = draws.uniform(gaps.shape, generator, torch.float64)
            parts = (one[outside].cpu().numpy() for one in (mean, excess, low, high, share))
            drawn[outside] = drawn.new_tensor(_truncated(*parts))
        return drawn


def _means(rows: Rows, coefficients: Tensor, view: View) -> Tensor:
    target = view.target
    mean = rows.product(coefficients)[:, 0].double().exp() * target.centre
    return mean.clamp(min=1e-12).minimum(MOST_EXTRAPOLATION * target.outcome.max())


def _truncated(
    mean: np.ndarray, excess: np.ndarray, low: np.ndarray, high: np.ndarray, share: np.ndarray
) -> np.ndarray:
    """The quantile `share` of the negative binomial between the bounds, by bisection."""
    from scipy.special import betainc

    size, sd, upper = mean / excess, np.sqrt(mean * (1 + excess)), low > mean

    def rising(count: np.ndarray) -> np.ndarray:
        """P(y ≤ count), less 1 in the upper tail, which so keeps its precision."""
        a, b = np.where(upper, count + 1, size), np.where(upper, size, count + 1)
        tail = betainc(a, b, np.where(upper, excess, 1) / (1 + excess))
        return np.where(upper, -tail, np.where(count < 0, 0, tail))

    high = np.minimum(high, np.ceil(np.maximum(low, mean) + 40 * (1 + excess + sd)))
    least, most = rising(low - 1), rising(high)
    # Beyond the reach of float64, all the mass is at the bound nearest to the mean.
    low = np.where((least == most) & ~upper, high, low)
    point = least + share * (most - least)
    while (low < high).any():
        middle = (low + high) // 2
        enough = rising(middle) >= point
        low, high = np.where(enough, low, middle + 1), np.where(enough, middle, high)
    return high
