"""Linear discriminant analysis, for targets with too many levels for a multinomial model."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from gpuimpute.methods.base import ColumnMethod, State
from gpuimpute.methods.canonical_axes import FOLDS, CanonicalAxes, CrossFit, cross_fit
from gpuimpute.methods.filling import draw_levels
from gpuimpute.methods.view import Gaps, View
from gpuimpute.table.variable import CATEGORICAL, Kind
from gpuimpute_kernels import draws
from gpuimpute_kernels.devices import tile_elements

FIRST_ROUNDS, LATER_ROUNDS = 6, 1  # of calibration; later visits go on from the last
# A fold is tried with up to this many draws of the levels' means. Few levels have little noise.
MOST_TRIALS, LEVELS_PER_TRIAL = 3, 20
LEAST_LOG_ODDS = -30.0  # smaller chances would be subnormal floats, which are slow
LEAST_SHARPNESS = 1e-3
LEAST_TELLING = 5


@dataclass(frozen=True)
class Discriminant(ColumnMethod):
    """P(level k) ∝ π_k exp(-Σ_j s_j (u_j - μ_kj)² / 2), with π and μ drawn from their posterior.

    u is the row on the canonical axes. The levels' means μ have a normal prior on each axis, so
    that a rare level borrows from the others. Predictors such as dummies are far from normal, which
    would make the model too sure and its shares wrong. So each axis's sharpness s, at most 1, and
    an offset to each level's log odds are calibrated on the answers.
    """

    name = "discriminant"
    kinds = CATEGORICAL

    def shifts(self, kind: Kind) -> bool:
        return True

    def update(self, view: View, state: State, generator: torch.Generator) -> State:
        fit = cross_fit(view, generator)
        counts, axes = view.target.counts, fit.whole
        sharpness = torch.ones_like(axes.prior) * state.get("sharpness", 1)
        offsets = state.get("offsets", torch.zeros_like(counts))
        for _ in range(LATER_ROUNDS if "offsets" in state else FIRST_ROUNDS):
            sharpness, offsets, doubt = _calibrated(view, fit, sharpness, offsets, generator)
        means = axes.draw_means(generator)
        # Only answers whose level is in doubt tell of its offset, as in a multinomial model.
        telling = (counts * doubt).clamp(min=LEAST_TELLING).minimum(counts)
        shares = draws.gamma(telling.expand(view.chains, -1), generator) * counts / telling
        coefficients = (means * sharpness) @ axes.coefficients
        coefficients[..., 0] += shares.log() + offsets - means.square() @ sharpness / 2
        return {"coefficients": coefficients.float(), "sharpness": sharpness, "offsets": offsets}

    def draw_column(
        self, view: View, state: State, gaps: Gaps, generator: torch.Generator
    ) -> Tensor:
        drawn = [
            draw_levels(block.product(state["coefficients"]).softmax(1), gaps, generator, span)
            for span, block in gaps.rows.blocks()
        ]
        return torch.cat(drawn, dim=1)


def _calibrated(
    view: View, fit: CrossFit, sharpness: Tensor, offsets: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """One step towards draws that, for each fold's rows from the other folds, are like the answers.

    They should take each level as often, and lie as far from their level's mean on each axis.
    Returns the new sharpness and offsets, and for each level Σ p (1 - p) / Σ p.
    """
    counts, sharp = view.target.counts, sharpness.float()
    intercepts = (counts.log() + offsets).float()
    taken, sure = torch.zeros_like(counts), torch.zeros_like(counts)
    answered, drawn, response = (torch.zeros_like(sharpness) for _ in range(3))
    for axes, rows, level in _held_out(view, fit):
        means, trial = axes.means.float(), axes.draw_means(generator).float()
        scores = torch.addmm(trial.square() @ sharp / -2, rows, (trial * sharp).T)
        odds = scores + intercepts
        shares = odds.sub_(odds.amax(1, keepdim=True)).clamp_(min=LEAST_LOG_ODDS).softmax(1)
        taken += shares.sum(0)
        sure += shares.square().sum(0)
        # A level with no answer in the other folds has no mean to be near to.
        known = (axes.counts[level] > 0).float()
        answered += known @ (rows - means[level]).square()
        # The shares' derivatives in the log of a factor common to all of the sharpness.
        rates = scores.sub_((scores * shares).sum(1, keepdim=True)).mul_(shares)
        for total, mass in ((drawn, shares), (response, rates)):
            total += (known * mass.sum(1)) @ rows.square() + (known @ mass) @ means.square()
            total -= 2 * known @ (rows * (mass @ means))
    # A Newton step in logs. Where the model is far too sure, nothing responds until it is less so.
    drawn = drawn.clamp(min=0) + 1
    change = (drawn / (answered + 1)).log() / (-response / drawn).clamp(min=0.25)
    sharpness = (sharpness * change.clamp(-1, 0.5).exp()).clamp(LEAST_SHARPNESS, 1)
    taken.clamp_(min=1e-30)
    return sharpness, offsets + (counts / taken).log().clamp(-1, 1), 1 - sure / taken


def _held_out(view: View, fit: CrossFit) -> Iterator[tuple[CanonicalAxes, Tensor, Tensor]]:
    """Tiles of the first chain's answers: axes fitted without them, coordinates, and levels."""
    target = view.target
    tiles = FOLDS * min(MOST_TRIALS, -(-target.levels // LEVELS_PER_TRIAL))
    most = tile_elements(target.rows.device) // target.levels
    step = max(1, min(most, len(target.rows) // tiles))
    for span, batch in zip(target.selection.spans, view.batches(target), strict=True):
        design, levels = batch.block.of_chains(slice(1)).dense()[0], batch.outcome[0].long()
        for fold, axes in enumerate(fit.without):
            own = ((fit.folds[span] == fold) & (batch.weights[0] > 0)).nonzero()[:, 0]
            for rows in own.tensor_split(max(1, round(len(own) / step))):
                yield axes, design.index_select(0, rows) @ axes.coefficients.float().T, levels[rows]
