"""One best guess for each gap, within its rules."""

from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor

from gpuimpute.errors import FitError
from gpuimpute.methods.base import ColumnMethod, require_flag
from gpuimpute.methods.view import Gaps, View


@dataclass(frozen=True)
class MayGuess(ColumnMethod):
    """With `single`, the method fills in its best guess instead of a draw."""

    _: KW_ONLY
    single: bool = False

    def __post_init__(self) -> None:
        require_flag("single", self.single)

    @property
    def single_valued(self) -> bool:
        return self.single


def best_level(scores: Tensor, gaps: Gaps, span: slice = slice(None)) -> Tensor:
    """The allowed level of highest finite score [chains or 1, levels, rows of the span]."""
    if gaps.allowed is not None:
        scores = torch.where(gaps.allowed[..., span], scores, -torch.inf)
    return scores.argmax(1).float().expand(gaps.shape[0], -1)


def best_number(guess: Tensor, gaps: Gaps, view: View) -> Tensor:
    """The guess as [chains, rows]. Out of bounds, it becomes the nearest answer within them."""
    if not guess.isfinite().all():
        raise FitError("a prediction is not finite")
    target, guess = gaps.target, guess.double().expand(gaps.shape)
    whole_range = target.variable.whole_range
    if whole_range:
        guess = guess.round().clamp(*whole_range)
    if gaps.low is None or gaps.high is None:
        return guess.contiguous()
    low, high = (gaps.low.ceil(), gaps.high.floor()) if whole_range else (gaps.low, gaps.high)
    nearest = guess.clamp(low, high)
    if (nearest == guess).all():
        return nearest
    view.note(target, "some guesses broke their bounds, and got the nearest answer within them")
    answers = target.outcome.sort().values
    above = torch.searchsorted(answers, nearest)
    below = torch.searchsorted(answers, nearest, right=True) - 1
    answer = answers[torch.where(guess < low, above, below).clamp(0, len(answers) - 1)]
    return torch.where((nearest != guess) & (answer >= low) & (answer <= high), answer, nearest)
