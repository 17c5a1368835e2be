"""Groups of columns that nearly determine each other and have gaps in the same rows.

A score and its items are such partners. Drawn one at a time, each would hold the others in place.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gpuimpute.design.formulas import OPEN
from gpuimpute.design.knots import least_squares_fit
from gpuimpute.design.rules import Settled
from gpuimpute.design.terms import Term
from gpuimpute.planning.sampled_rows import SampledRows

LEAST_EXPLAINED = 0.8  # R², which is about the share of its start that a chain keeps in a sweep
LEAST_SHARED = 0.05  # of one column's gaps
LEAST_WEIGHT = 0.25  # of a partner's coefficient, against the largest
LEAST_Z = 3.0
LEAST_ROWS = 30  # with both answers
MOST_TRIED = 30  # in a first, quick test
MOST_PARTNERS = 100
ROWS_FOR_A_PREDICTOR = 20
ROUNDING = 1e-4  # of a variance
SAMPLED_GAPS = 100
LEAST_EIGENVALUE = 0.05  # so that columns which are nearly alike share their weight


def find_partners(
    models: Mapping[int, Sequence[Term]], sample: SampledRows, table: Settled
) -> list[list[int]]:
    """The groups among columns with these predictors. In each, the least missing is first.

    The gaps are those of `table`, and the answers those of `sample`, which may be of another table.
    """
    gaps = table.open_counts
    models = {column: terms for column, terms in models.items() if gaps[column]}
    groups: list[set[int]] = []
    for column, others in _determined(models, sample, table) if len(models) > 1 else ():
        if held_by := {at for term in models[column] for at in term.formula.sources & others}:
            found = {column, *held_by}
            joined = found.union(*(group for group in groups if group & found))
            groups = [*(group for group in groups if not group & found), joined]
    ranks = list(zip(gaps, sample.settled.open_counts, range(len(gaps)), strict=True))
    return [sorted(group, key=ranks.__getitem__) for group in groups]


def _determined(
    models: Mapping[int, Sequence[Term]], sample: SampledRows, table: Settled
) -> Iterator[tuple[int, set[int]]]:
    """Each column that is explained by some that it shares gaps with, and those."""
    columns = list(models)
    shared = _share_gaps(columns, table) & ~np.eye(len(columns), dtype=bool)
    if not shared.any():
        return
    features = sample.main_effects(term for own in models.values() for term in own)
    owners = np.array([at for at, column in enumerate(columns) for _ in features.get(column, ())])
    if not len(owners):
        return
    values = np.stack([one for column in columns for one in features.get(column, ())])
    answered = np.stack([np.isfinite(sample.read(column).numpy()) for column in columns])[owners]
    usable = shared[np.ix_(owners, owners)]
    forms = [values]
    # A sum determines its one missing item only once the other items are allowed for.
    if known := [one for at, own in features.items() if not table.open_counts[at] for one in own]:
        forms.append(_beyond(np.stack(known), values, answered))
    for form in forms:
        for own, found in _explained(form, answered, usable):
            yield columns[owners[own]], {columns[place] for place in owners[found]}


def _beyond(known: np.ndarray, values: np.ndarray, answered: np.ndarray) -> np.ndarray:
    """The values [features, rows], less their regressions on the closest of the known ones."""
    most = min(MOST_TRIED, len(values.T) // ROWS_FOR_A_PREDICTOR)
    closest = np.argsort(-np.abs(known @ values.T).max(1), kind="stable")[:most]
    design, left = np.vstack([np.ones(len(values.T)), known[closest]]), values.copy()
    for own, rows in zip(left, answered, strict=True):
        own -= least_squares_fit(design * rows, own[None])[0]
    return left


def _explained(
    values: np.ndarray, answered: np.ndarray, usable: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Each feature that is explained by those that are `usable` for it, and their places."""
    correlations, rows = _pairwise(values, answered)
    for own, allowed in enumerate(usable & (rows >= LEAST_ROWS)):
        others = np.flatnonzero(allowed)
        tried = np.r_[own, others[np.argsort(-np.abs(correlations[own, others]), kind="stable")]]
        first = tried[: 1 + MOST_TRIED]
        # Correlations from different rows are quick, but can be inconsistent and overstate R².
        if not len(_explaining(correlations[np.ix_(first, first)], len(values.T))):
            continue
        tried, complete = _with_complete_rows(tried[: 1 + MOST_PARTNERS], answered)
        exact, _ = _pairwise(values[tried][:, complete], answered[tried][:, complete])
        yield own, tried[_explaining(exact, complete.sum())]


def _explaining(correlations: np.ndarray, rows: int) -> np.ndarray:
    """The places that weigh most in the regression of the first on the rest, if it fits well."""
    sizes, axes = np.linalg.eigh(correlations[1:, 1:])
    inverse = axes / np.abs(sizes).clip(LEAST_EIGENVALUE) @ axes.T
    weights = inverse @ correlations[0, 1:]
    unexplained = (1 - weights @ correlations[0, 1:]) * rows / max(1, rows - len(weights))
    if unexplained > 1 - LEAST_EXPLAINED:
        return np.empty(0, dtype=int)
    # A small part of a sum is held in place too, if its weight is above its spread given the rest.
    spreads = np.sqrt(inverse.diagonal() * max(ROUNDING, unexplained))
    least = np.minimum(LEAST_WEIGHT * np.abs(weights).max(), spreads)
    return 1 + np.flatnonzero(np.abs(weights) >= np.maximum(least, LEAST_Z * spreads / rows**0.5))


def _with_complete_rows(tried: np.ndarray, answered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those features, in turn, that leave enough rows with all their answers; and those rows."""
    kept, complete = [tried[0]], answered[tried[0]]
    least = max(LEAST_ROWS, complete.sum() // 4)
    for feature in tried[1:]:
        both = complete & answered[feature]
        if both.sum() >= max(least, 3 * len(kept)):
            kept, complete = [*kept, feature], both
    return np.array(kept), complete


def _pairwise(values: np.ndarray, answered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Correlations of values [features, rows] in the rows that answer both, and those counts."""
    values, answered = values.astype(np.float32), answered.astype(np.float32)
    rows, sums = answered @ answered.T, values @ answered.T
    means = sums / rows.clip(1)
    squares = (np.square(values) @ answered.T - means * sums).clip(1e-2)
    return (values @ values.T - means * sums.T) / np.sqrt(squares * squares.T), rows


def _share_gaps(columns: list[int], settled: Settled) -> np.ndarray:
    """[columns, columns]: whether enough of either's gaps are the other's too."""
    values = [settled.values[column].numpy() for column in columns]
    spread = np.linspace(0, 1, SAMPLED_GAPS, endpoint=False)
    gaps = (np.flatnonzero(own == OPEN) for own in values)
    rows = np.stack([own[(spread * len(own)).astype(int)] for own in gaps])
    shares = np.stack([(own[rows] == OPEN).mean(1) for own in values])
    return np.maximum(shares, shares.T) >= LEAST_SHARED
