"""In which rows a column is drawn by a model that leaves out some of its later partners.

That is valid where those partners are gaps that are redrawn before any draw reads them. The row's
gaps then come afresh from their joint distribution, as in a collapsed Gibbs sampler.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import torch
from torch import Tensor

from gpuimpute.design.formulas import OPEN
from gpuimpute.design.rules import Rules, Settled
from gpuimpute.methods import Sample
from gpuimpute.methods.donating import DonorMethod
from gpuimpute.methods.once_per_group import OncePerGroup
from gpuimpute.methods.typical import Typical
from gpuimpute.planning.partners import LEAST_SHARED
from gpuimpute.planning.plan import Step
from gpuimpute.planning.sampled_rows import MOST_ROWS

MOST_MODELS = 3  # of a column, besides that with all its predictors


class _Unread:
    """For steps taken from last to first: the gaps that are redrawn before they are next read."""

    def __init__(self, columns: Iterable[int], values: Sequence[Tensor], rules: Rules) -> None:
        self.columns, self.values, self.rules = sorted(columns), values, rules
        shape = (len(self.columns), len(values[self.columns[0]]))
        self.cells = values[self.columns[0]].new_zeros(shape, dtype=torch.bool)

    def commonest(self, column: int) -> tuple[tuple[int, ...], ...]:
        """The sets of columns that are most often unread in the column's gaps, largest first."""
        rows = (self.values[column] == OPEN).nonzero()[:, 0]
        rows = rows[:: -(-len(rows) // MOST_ROWS)]
        patterns, counts = self.cells[:, rows].T.unique(dim=0, return_counts=True)
        counts *= patterns.any(1)
        top = counts.argsort(descending=True, stable=True)[:MOST_MODELS]
        common = patterns[top[counts[top] >= LEAST_SHARED * len(rows)]]
        sets = (tuple(self.columns[at] for at in one.nonzero()[:, 0]) for one in common)
        return tuple(sorted(sets, key=len, reverse=True))

    def take(self, step: Step) -> Tensor:
        """The model of each gap of the step's last target: 0, or 1 + its place in `without`."""
        sets = [[column in one for column in self.columns] for one in ((), *step.without)]
        left_out = torch.tensor(sets, device=self.cells.device)
        for target in step.targets:
            rows = (self.values[target] == OPEN).nonzero()[:, 0]
            unread, chosen = self.cells[:, rows], torch.zeros_like(rows)
            for model in range(len(step.without), 0, -1):
                chosen.masked_fill_(unread[left_out[model]].all(0), model)
            self.cells[:, rows] = left_out[chosen].T
            if target in self.columns:
                # An answer that follows from the gap says something of it.
                for later in self.rules.descendants[target]:
                    rows = rows[~self.values[later][rows].isfinite()]
                self.cells[self.columns.index(target), rows] = True
        return chosen


def leaving_out(
    steps: Sequence[Step], groups: Sequence[Sequence[int]], settled: Settled, rules: Rules
) -> list[Step]:
    """The steps, with the sets of partners that each has a model without."""
    group_of = {column: place for place, group in enumerate(groups) for column in group}

    def group(step: Step) -> int | None:
        # Their draws cannot be mixed row by row with those of another model.
        suits = not step.method.joint and not isinstance(step.method, DonorMethod | OncePerGroup)
        return group_of.get(step.targets[0]) if suits else None

    def reduced(run: list[Step]) -> Iterator[Step]:
        unread = _Unread((step.targets[0] for step in run), settled.values, rules)
        for step in reversed(run):
            step = replace(step, without=unread.commonest(step.targets[0]))
            unread.take(step)
            yield step

    planned: list[Step] = []
    for place, run in groupby(steps, group):
        together = list(run)
        unheld = place is None or all(isinstance(one.method, Sample | Typical) for one in together)
        planned += together if unheld else list(reduced(together))[::-1]
    return planned


def models_of_gaps(
    steps: Sequence[Step], values: Sequence[Tensor], rules: Rules
) -> list[dict[int, Tensor | None]]:
    """For each step, the models that a table's gaps need, each with a mask of its gaps."""
    columns = {column for step in steps for one in step.without for column in one}
    if not columns:
        return [{0: None} for _ in steps]
    unread = _Unread(columns, values, rules)
    return [
        {model: chosen == model for model in chosen.unique().tolist()}
        for chosen in map(unread.take, reversed(steps))
    ][::-1]


def rounds(steps: Sequence[Step]) -> Iterator[range]:
    """The places of steps that belong together: until the last, some rows are half redrawn."""
    first, awaited = 0, set[int]()
    for place, step in enumerate(steps):
        awaited = awaited.union(*step.without) - set(step.targets)
        if not awaited:
            yield range(first, place + 1)
            first = place + 1
