"""A target's levels as points on the axes of the predictors that part them best."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from gpuimpute.errors import FitError
from gpuimpute.methods.class_sums import add_cells, add_shared
from gpuimpute.methods.view import View
from gpuimpute_kernels import draws

# Added to the predictors' variances, since a factor's dummies are collinear.
RIDGE = 1e-3
FOLDS = 5


@dataclass(frozen=True)
class CanonicalAxes:
    """Along each axis, the rows' mean is 0 and their variance within a level 1."""

    coefficients: Tensor  # [axes, width]: from a row of the design to its coordinates
    sums: Tensor  # [..., levels, axes]: of the answers' coordinates
    counts: Tensor  # [levels]
    prior: Tensor  # [axes]: the variance of the levels' true means

    @cached_property
    def variance(self) -> Tensor:
        """The posterior variance of the levels' means: [levels, axes]."""
        return 1 / (1 / self.prior + self.counts[:, None])

    @cached_property
    def means(self) -> Tensor:
        return self.sums * self.variance

    def draw_means(self, generator: torch.Generator) -> Tensor:
        noise = draws.normal(tuple(self.sums.shape), generator, torch.float32)
        return self.means + self.variance.sqrt() * noise


@dataclass(frozen=True)
class CrossFit:
    """The axes are the first chain's. They are also fitted without each random fold of the rows."""

    whole: CanonicalAxes  # with every chain's sums
    without: list[CanonicalAxes]
    folds: Tensor  # [rows of the target's selection]


def cross_fit(view: View, generator: torch.Generator) -> CrossFit:
    target, columns, rows = view.target, view.site.columns[1:], len(view.target.rows)
    folds = draws.integers(FOLDS, (target.selection.count,), generator)
    sums, by_fold, gram = _moments(view, folds)
    sizes, centres = by_fold[..., :1], sums[..., columns].sum(1, keepdim=True) / rows
    sums, centre = sums[..., columns] - target.counts[:, None] * centres, centres[0, 0]
    lower = _root(gram[columns][:, columns] / rows - centre.outer(centre))
    centred = by_fold[..., columns] - sizes * centre
    held_out = torch.linalg.solve_triangular(lower.T, centred, upper=True, left=False)

    # All folds but one, in turn, and then all.
    taught, counts = (
        part.sum(0) - torch.cat([part, torch.zeros_like(part[:1])]) for part in (held_out, sizes)
    )
    _, roots, axes = torch.linalg.svd(taught / counts.clamp(min=1).sqrt(), full_matrices=False)
    taught = taught @ axes.mT
    # An axis is chosen for its chance differences too, so a fold that had no say measures it.
    products = (taught / counts.clamp(min=1))[:-1] * (held_out @ axes[:-1].mT)
    explained = products.sum((0, 1)) / (sizes * (counts[:-1] > 0)).sum().clamp(min=1)
    # The total spread counts as one row for each predictor, which steadies a small sample.
    answers, present = counts.sum(1), (counts > 0).sum(1)
    within = ((answers - roots.square()).clamp(min=0) + len(columns)) / (
        answers - present + len(columns) + 1
    )
    # Chance alone moves the estimate by about this floor.
    prior = (explained / within).clamp(min=target.levels**0.5 / rows)

    slopes = torch.linalg.solve_triangular(lower, axes, upper=False, left=False)
    slopes /= within.sqrt()[..., None]
    coefficients = slopes.new_zeros(*slopes.shape[:2], view.site.layout.width)
    coefficients[..., columns], coefficients[..., 0] = slopes, -slopes @ centre
    own_sums = [*(taught / within.sqrt()[:, None])[:-1], sums @ slopes[-1].T]
    *without, whole = map(CanonicalAxes, coefficients, own_sums, counts[..., 0], prior)
    return CrossFit(whole, without, folds)


def _root(covariance: Tensor) -> Tensor:
    covariance.diagonal().add_(RIDGE)
    lower, failed = torch.linalg.cholesky_ex(covariance)
    if failed:
        raise FitError("the predictors' covariance is singular")
    return lower


def _moments(view: View, folds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The design summed [chains, levels, width]; the first chain's by folds too; and its X'X."""
    levels, width = view.target.levels, view.site.layout.width
    gram = view.target.counts.new_zeros(width, width)
    # Rows with no answer go to a spare level.
    shared, first = gram.new_zeros(2, (levels + 1) * FOLDS, width)
    imputed = gram.new_zeros(view.chains, levels + 1, width)
    for span, batch in zip(view.target.selection.spans, view.batches(view.target), strict=True):
        block, level = batch.block, batch.outcome.where(batch.weights > 0, levels)[0].long()
        classes = level + (levels + 1) * folds[span]
        add_shared(shared, block, classes)
        if block.cells and block.values is not None:
            add_cells(imputed, block.cells, block.values, level)
            add_cells(first[None], block.cells, block.values[:1], classes)
        gram += block.of_chains(slice(1)).gram(batch.weights[None])[0, 0]
    shared, first = (part.view(FOLDS, -1, width)[:, :-1] for part in (shared, first))
    return imputed[:, :-1] + shared.sum(0), shared + first, gram
