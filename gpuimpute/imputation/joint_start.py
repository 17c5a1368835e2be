"""First guesses for rows that lack several columns which determine each other.

Guessed one at a time, a score and its items would hold each other at their start. So they start
from their linear expectation given the row's answers, which takes all its gaps at once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gpuimpute.models.gap_patterns import batch_patterns
from gpuimpute.models.joint_normal import contrasts
from gpuimpute.planning.partners import LEAST_EXPLAINED

MOST_AXES = 20  # of a factor
LEAST_INFLATION = 1 / (1 - LEAST_EXPLAINED)
LEAST_RIDGE = 1e-3
LEAST_SD = 1e-3


class _Axes(NamedTuple):
    """One column's part of the design as uncorrelated z-scores."""

    scores: Tensor  # [rows, axes], in the sample
    mean: Tensor  # [width]
    whitening: Tensor  # [width, axes]: from the design less its mean to the scores
    colouring: Tensor  # [width, axes]: and back


class JointStart:
    def __init__(self, sample: np.ndarray, levels: Sequence[int]) -> None:
        """`sample` [rows, columns] holds the codes and standardised numbers of completed rows."""
        columns = list(zip(torch.from_numpy(sample).double().T, levels, strict=True))
        nothing = torch.empty(len(sample), 0, dtype=torch.float64)
        small = {
            at: _of_factor(values, count) if count else _of_number(values)
            for at, (values, count) in enumerate(columns)
            if count <= MOST_AXES
        }
        others = torch.cat([nothing, *(own.scores for own in small.values())], dim=1)
        axes = [small.get(at) or _of_factor(*column, others) for at, column in enumerate(columns)]
        scores, means, whitening, colouring = zip(*axes, strict=True)
        self._widths, self._mean = torch.tensor([own.shape[1] for own in scores]), torch.cat(means)
        self._whitening = torch.block_diag(*whitening)
        self._colouring = torch.block_diag(*colouring)
        together = torch.cat(scores, dim=1)
        correlations = together.T @ together / len(sample)
        # The ridge grows with the noise in them, until no column counts as determined.
        correlations.diagonal().add_(max(LEAST_RIDGE, len(correlations) / len(sample)))
        self._precision = correlations.inverse()
        places = torch.arange(len(correlations)).split(self._widths.tolist())
        self._determined = [
            column
            for column, own in enumerate(places)
            if (torch.linalg.eigvalsh(self._precision[own[:, None], own]) > LEAST_INFLATION).any()
        ]

    def holds(self, gaps: np.ndarray) -> np.ndarray:
        """Which rows of `gaps` [rows, columns] lack several columns that others determine."""
        return gaps[:, self._determined].sum(1) > 1

    def of(self, design: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """A copy of such rows' design, intercept first, with the gaps at their expectation."""
        missing, start = torch.from_numpy(gaps), design.copy()
        scores = (torch.from_numpy(design[:, 1:]) - self._mean) @ self._whitening
        expected = scores.masked_fill(missing.repeat_interleave(self._widths, dim=1), 0)
        for batch in batch_patterns(missing, self._widths, scores.shape[1]):
            known = expected[None, batch.rows]
            means, _ = batch.solve(self._precision[None], known)
            expected[batch.rows] = batch.filled(known, means)[0]
        start[:, 1:] += ((expected - scores) @ self._colouring.T).numpy()
        return start


def _of_number(values: Tensor) -> _Axes:
    mean, sd = values.mean()[None], values.std(correction=0).view(1, 1)
    sd = sd[:, : int(sd > LEAST_SD)]
    return _Axes((values[:, None] - mean) / sd, mean, 1 / sd, sd)


def _of_factor(values: Tensor, levels: int, others: Tensor | None = None) -> _Axes:
    """All its contrasts, or the few in which its levels differ most on the `others`' scores."""
    codes = values.long()
    shares = codes.bincount(minlength=levels).double() / len(codes)
    seen = shares > 0
    if others is None:
        own = contrasts(shares[seen])
    else:
        roots = shares[seen, None].sqrt()
        sums = others.new_zeros(levels, others.shape[1]).index_add_(0, codes, others)[seen]
        ways, sds, _ = torch.linalg.svd(sums / len(codes) / roots, full_matrices=False)
        own = ways[:, sds > LEAST_SD][:, :MOST_AXES] / roots
    whitening = own.new_zeros(levels, own.shape[1]).index_put_((seen,), own)
    return _Axes(whitening[codes], shares, whitening, whitening * shares[:, None])
