"""Whether a group only looks empty, since those in it who answer have a gap in its gate.

So it is with age in months, where only one wave of a survey has that. Taken for a rule, the group
would force their imputed months past the cut-off, whatever their age in years.
"""

from collections.abc import Iterator, Sequence

import numpy as np

LEAST_ROWS = 20  # in the group and out of it, for another column to tell them apart beyond chance
LEAST_HIDDEN = 7
SAMPLE = 256


def has_hidden_members(
    gate: np.ndarray, group: np.ndarray, answered: np.ndarray, others: Sequence[np.ndarray]
) -> bool:
    """Whether a cut in one of the `others` marks off the `group`, and many who answer lie in it.

    `gate` is infinite in its gaps, and NaN where it was not asked.
    """
    masks = group, np.isfinite(gate) & ~group, answered & np.isinf(gate)
    parts = [np.flatnonzero(mask) for mask in masks]
    if not others or len(parts[2]) < LEAST_HIDDEN or min(map(len, parts[:2])) < LEAST_ROWS:
        return False
    for other, sign in _seeming_cuts(others, *parts[:2]):
        inside, outside, unplaced = (_known(other[rows]) * sign for rows in parts)
        if min(len(inside), len(outside)) >= LEAST_ROWS and inside.max() < outside.min():
            by_chance = max(1, len(unplaced) / len(outside))
            if np.count_nonzero(unplaced <= inside.max()) >= LEAST_HIDDEN * by_chance:
                return True
    return False


def _seeming_cuts(
    others: Sequence[np.ndarray], *parts: np.ndarray
) -> Iterator[tuple[np.ndarray, int]]:
    """The columns that, times a sign, put a sample of the first part below one of the second."""
    samples = (rows[:: -(-len(rows) // SAMPLE)] for rows in parts)
    first, second = (np.stack([other[rows] for other in others]) for rows in samples)
    for sign in (1, -1):
        apart = np.fmax.reduce(first * sign, axis=1) < np.fmin.reduce(second * sign, axis=1)
        yield from ((others[at], sign) for at in np.flatnonzero(apart).tolist())


def _known(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]
