"""Fitting a model of categories on their cross-table, which can be far smaller than the table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from gpuimpute.design.operator import Selection
from gpuimpute.methods.view import Gaps, Rows, View
from gpuimpute.models.posterior import Batch
from gpuimpute_kernels.block import Block

LEAST_ROWS_PER_CELL = 4
MOST_CELLS = 1 << 16  # so that float32 tells the cells' numbers apart


@dataclass(frozen=True)
class Combinations:
    """All combinations of a target's predictors. Chains differ only in how many rows have each."""

    design: Block  # [combinations, width]
    numbering: Tensor  # [1, 1, width]: coefficients that map a row to its combination, plus ½
    _numbered: WeakKeyDictionary[Selection, list[Block]] = field(default_factory=WeakKeyDictionary)

    def batch(self, view: View) -> Batch:
        """The regression data: a row for each level and combination, weighted by its count."""
        cache, site = view.site.cache, view.site.cache.get("changing")
        counts = self._counts(replace(view, site=site) if site else view)
        if site:
            if "fixed counts" not in cache:
                cache["fixed counts"] = (self._counts(view) - counts)[:1]
            counts += cache["fixed counts"]
        shared = self.design.shared.repeat(view.target.levels, 1)
        outcome = torch.arange(len(shared), device=shared.device)[None] // len(self.design)
        return Batch(Block(shared, shared.shape[1]), outcome.float(), counts.float())

    def of_gaps(self, gaps: Gaps) -> Tensor:
        """Each gap's combination: int64 [chains, rows]."""
        return torch.cat(list(self._numbers(gaps.rows)), dim=1)

    def _counts(self, view: View) -> Tensor:
        target, size = view.target, len(self.design)
        counts = target.rows.new_zeros(view.chains, (target.levels + 1) * size, dtype=torch.int32)

        def by_level() -> Tensor:
            """Rows with no answer go to a spare level."""
            outcome, weights = target.spread_out
            return torch.where(weights > 0, outcome, target.levels)[0] * size

        for cell in self._numbers(view.donors(target), by_level):
            counts.scatter_add_(1, cell, counts.new_ones(1).expand(cell.shape))
        return counts[:, :-size]

    def _numbers(self, rows: Rows, extra: Callable[[], Tensor] | None = None) -> Iterator[Tensor]:
        """Each row's combination, in blocks. The shared part of it is kept as the intercept."""
        if rows.selection not in self._numbered:
            blocks, added = [], extra() if extra else None
            for span, block in rows.blocks():
                known = replace(block, cells=None).product(self.numbering)[0].T
                known = known if added is None else known + added[span, None]
                blocks.append(Block(known, block.width, block.cells))
            self._numbered[rows.selection] = blocks
        numbering = self.numbering.float().repeat(rows.current.count, 1, 1)
        numbering[..., 0] = 1
        for block in self._numbered[rows.selection]:
            yield replace(block, values=rows.current.cells).product(numbering)[:, 0].long()


def is_small(sizes: Sequence[int], rows: int) -> bool:
    """Whether columns with these numbers of categories have a cross-table worth fitting on."""
    return 0 < prod(sizes) <= min(MOST_CELLS, rows / LEAST_ROWS_PER_CELL)


def cross_table(view: View) -> Combinations | None:
    """The cross-table of the view's predictors, if they are all categorical and it is small."""
    if view.offset is not None or view.answers:
        return None
    if "cross_table" not in view.site.cache:
        sizes = [term.categories for term in view.predictors.values()]
        small = is_small([view.target.levels, *sizes], len(view.target.rows))
        view.site.cache["cross_table"] = _build(view, sizes) if small else None
    return view.site.cache["cross_table"]


def _build(view: View, sizes: list[int]) -> Combinations:
    layout, combination = view.site.layout, torch.arange(prod(sizes))
    design = torch.zeros(len(combination), layout.width, dtype=torch.float32)
    numbering = torch.zeros(layout.width, dtype=torch.float64)
    design[:, 0], numbering[0] = 1, 0.5
    stride = 1
    for (place, term), size in zip(view.predictors.items(), sizes, strict=True):
        first, level = layout.spans[place].start, combination // stride % size
        if term.levels:
            design[combination, first + level] = 1
            numbering[first : first + size] = stride * torch.arange(size)
        else:
            design[:, first] = (level.double() - term.centre) / term.scale
            numbering[first] = stride * term.scale
            numbering[0] += stride * term.centre
        stride *= size
    device = view.site.columns.device
    return Combinations(Block(design.to(device), layout.width), numbering.to(device)[None, None])
