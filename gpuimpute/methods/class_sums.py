"""The design X + D_c summed within classes of rows, of which `classes` [rows] gives each row's."""

from dataclasses import replace

from torch import Tensor

from gpuimpute_kernels.block import Block
from gpuimpute_kernels.cells import CellIndex, add_at, entries


def add_shared(sums: Tensor, block: Block, classes: Tensor) -> None:
    """sums[k] += the rows of X in class k, with sums [classes, width]."""
    if block.packed:
        places = classes[:, None] * block.width + block.packed.columns
        add_at(sums.view(-1), places.view(-1), block.packed.entries.to(sums.dtype).view(-1))
        return
    by_column = sums.new_zeros(block.width, len(sums))
    shared = replace(block, cells=None).dense()[0].T.to(sums.dtype)
    add_at(by_column, classes.expand_as(shared), shared)
    sums += by_column.T


def add_cells(sums: Tensor, index: CellIndex, values: Tensor, classes: Tensor) -> None:
    """sums[c, k] += the rows of D_c in class k, with sums [chains, classes, width]."""
    rows, columns, entry = entries(index, values)
    add_at(sums.view(len(sums), -1), classes[rows] * sums.shape[2] + columns, entry.to(sums.dtype))
