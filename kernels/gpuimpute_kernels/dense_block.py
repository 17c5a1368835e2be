"""A small block with each chain's design written out, so that a product is one call."""

from dataclasses import dataclass, replace

from torch import Tensor

from gpuimpute_kernels.block import Block

MOST_ELEMENTS = 1 << 19  # beyond which the copies leave the cache, and the sparse form is quicker


@dataclass(frozen=True, kw_only=True)
class DenseBlock(Block):
    copies: Tensor  # [chains, rows, width]

    def of_chains(self, chains: slice) -> Block:
        return replace(self, copies=self.copies[chains])

    def product(self, coefficients: Tensor) -> Tensor:
        return coefficients.to(self.copies.dtype) @ self.copies.mT

    def transposed(self, residuals: Tensor, squared: bool = False, exact: bool = False) -> Tensor:
        copies = self.copies.square() if squared else self.copies
        out = residuals @ copies.to(residuals.dtype)
        return out.double() if exact else out

    def dense(self) -> Tensor:
        return self.copies


def written_out(block: Block) -> Block:
    """The block as it is now, in the form that is quickest for several passes."""
    if block.values is None or not block.cells or not block.shared.is_cpu:
        return block
    if len(block.values) * len(block) * block.width > MOST_ELEMENTS:
        return block
    return DenseBlock(block.shared, block.width, copies=block.dense())
