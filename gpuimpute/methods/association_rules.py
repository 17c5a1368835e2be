"""Imputation by association rules (Kaiser, 2010)."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, comb
from numbers import Real

import torch
from torch import Tensor

from gpuimpute.errors import InputError
from gpuimpute.methods.base import ColumnMethod, State, Task, require_count
from gpuimpute.methods.binning import bin_cuts
from gpuimpute.methods.filling import draw_observed
from gpuimpute.methods.guessing import best_level
from gpuimpute.methods.knn import KNN
from gpuimpute.methods.view import Gaps, View
from gpuimpute.table.variable import CATEGORICAL

MOST_STEPS = 1e10  # sets of predictors times rows; each step takes a few nanoseconds
NO_RULE = -1.0


@dataclass(frozen=True)
class AssociationRules(ColumnMethod):
    """The level that the most confident fitting rule "if these answers, then this level" gives.

    A rule has up to `longest` conditions, on observed cells only; numbers are cut into `bins`. It
    must hold in a share `support` of the answers, with P(level | conditions) ≥ `confidence`.

    Where no rule fits, `variant` 1 draws a random answer, and 2 takes the commonest. Variant 3 also
    drops rules that are no more confident than the commonest answer is frequent. With `fallback`
    "knn", a near neighbour's answer takes the place of either.
    """

    name = "association_rules"
    kinds = CATEGORICAL

    variant: int = 3
    support: float = 0.01
    confidence: float = 0.0
    longest: int = 3
    bins: int = 5
    fallback: str | None = None

    def __post_init__(self) -> None:
        if self.variant not in (1, 2, 3):
            raise InputError(f"variant is 1, 2 or 3, not {self.variant!r}.")
        for option in ("support", "confidence"):
            share = getattr(self, option)
            if not isinstance(share, Real) or not 0 <= float(share) <= 1:
                raise InputError(f"{option} must be a share from 0 to 1, not {share!r}.")
        require_count("longest", self.longest)
        require_count("bins", self.bins, 2)
        if self.fallback not in (None, "knn"):
            raise InputError(f"fallback is None or 'knn', not {self.fallback!r}.")

    @property
    def memoryless(self) -> bool:
        return True

    @property
    def single_valued(self) -> bool:
        return True

    def check(self, task: Task) -> None:
        predictors = task.terms - 1
        lengths = range(1, min(self.longest, predictors) + 1)
        sets = sum(comb(predictors, length) for length in lengths)
        # However few the rows, a set costs as much as a few thousand of them.
        if sets * max(len(task.outcome) + task.gaps, 10_000) > MOST_STEPS:
            raise InputError(
                f"Method {self.name!r} would search {sets:,} sets of predictors for "
                f"{task.variable.name!r}, which is too many. Lower `longest`, or choose fewer "
                "predictors."
            )

    def update(self, view: View, state: State, generator: torch.Generator) -> State:
        return KNN().update(view, state, generator) if self.fallback else {}

    def draw_column(
        self, view: View, state: State, gaps: Gaps, generator: torch.Generator
    ) -> Tensor:
        target, cache = view.target, view.site.cache
        # Rules read no imputed value, so they are the same in every chain and sweep.
        ruled_rows, confidences = cache.get("confidences", (None, None))
        if ruled_rows is not gaps.rows.selection:
            confidences = self._confidences(view, gaps)[None]
            cache["confidences"] = gaps.rows.selection, confidences
        surest = best_level(confidences, gaps).long()[:, None]
        surest = confidences.expand(len(surest), -1, -1).gather(1, surest)
        # The commoner level wins between equally confident rules, and where there is no rule.
        drawn = best_level((confidences == surest) * target.counts[:, None], gaps)
        unruled = surest[:, 0] == NO_RULE
        if not unruled.any():
            return drawn
        if self.fallback:
            # On a copy of the state, since most of the donors that it records give nothing.
            source, instead = "a neighbour's", KNN().draw(view, dict(state), [gaps], generator)[0]
        elif self.variant == 1:
            source, instead = "a random", draw_observed(gaps, generator)
        else:
            source, instead = "the commonest", drawn
        view.note(target, f"no rule fits some gaps, which got {source} answer")
        return torch.where(unruled, instead.to(drawn), drawn)

    def _confidences(self, view: View, gaps: Gaps) -> Tensor:
        """The confidence of each level's best rule for each gap: float64 [levels, rows]."""
        target, answers = view.target, len(view.target.rows)
        outcome, least = target.outcome.long(), max(1, ceil(self.support * answers - 1e-9))
        commonest = target.counts.max() / answers
        best = target.counts.new_full((len(gaps.rows), target.levels), NO_RULE)
        items = list(self._items(view, gaps))

        def extend(sets: Tensor, count: int, after: int, length: int) -> None:
            """`sets` numbers the conditions that each answer, then each gap, meets; 0 is none."""
            for place, (codes, size) in enumerate(items[after:], after + 1):
                joint = torch.add(codes, sets, alpha=size)
                if count * size > len(joint):  # most pairs occur in no row
                    pairs, joint = joint.unique(return_inverse=True)
                else:
                    pairs = torch.arange(count * size, device=joint.device)
                cells = torch.add(outcome, joint[:answers], alpha=target.levels)
                table = cells.bincount(minlength=len(pairs) * target.levels).view(len(pairs), -1)
                table *= ((pairs >= size) & (pairs % size > 0))[:, None]
                confidence = table / table.sum(1, keepdim=True, dtype=torch.float64)
                supported = table >= least
                strong = supported & (confidence >= self.confidence)
                strong &= confidence > commonest if self.variant == 3 else True
                torch.maximum(best, confidence.where(strong, NO_RULE)[joint[answers:]], out=best)
                # More conditions cannot give more support.
                if (
                    length < self.longest
                    and place < len(items)
                    and (kept := supported.any(1)).any()
                ):
                    numbers = kept.cumsum(0)
                    extend((numbers * kept)[joint], int(numbers[-1]) + 1, place, length + 1)

        extend(outcome.new_ones(answers + len(gaps.rows)), 2, 0, 1)
        return best.T

    def _items(self, view: View, gaps: Gaps) -> Iterator[tuple[Tensor, int]]:
        """Each predictor's level or bin in the answers, then the gaps; 0 where it is missing."""
        sides = (view.donors(view.target), gaps.rows)
        for place, term in view.predictors.items():
            known, asked = (rows.selection.design.encoded[place, rows.index] for rows in sides)
            values = torch.cat([known, asked])
            if term.levels:
                yield (values + 1).nan_to_num(posinf=0).long(), term.levels + 1
            elif len(known := known[known.isfinite()]):
                cuts = bin_cuts(known, self.bins)
                yield (torch.bucketize(values, cuts) + 1) * values.isfinite(), len(cuts) + 2
