"""Donors laid out for the search on a CPU: in leaves of similar rows, each with its box."""

import numpy as np

from gpuimpute_kernels.backend import cpu_kernel
from gpuimpute_kernels.lanes_numba import LEAF

PROBES = 24


@cpu_kernel
def _widest(
    points: np.ndarray, levels: np.ndarray, weights: np.ndarray, power: int, probes: np.ndarray
) -> int:
    """The column that adds most to the distances between the probes, or -1 if none adds."""
    widest, most = -1, 0.0
    for column in range(len(points)):
        spread = 0.0
        for at in range(len(probes)):
            gap = abs(points[column, probes[at]] - points[column, probes[at - 1]])
            spread += min(gap, 1) if levels[column] else gap * gap if power == 2 else gap
        if spread * weights[column] > most:
            widest, most = column, spread * weights[column]
    return widest


@cpu_kernel
def _partition(values: np.ndarray, rows: np.ndarray, probes: np.ndarray, spare: np.ndarray) -> int:
    """Put first the rows up to the value that best halves the probes, and count them."""
    # Plain loops throughout: numba takes seconds to compile a sort or a slice's assignment.
    pivot, least_skew = values[probes[0]], len(probes)
    for probe in probes:
        below = 0
        for other in probes:
            below += values[other] <= values[probe]
        if abs(2 * below - len(probes)) < least_skew:
            pivot, least_skew = values[probe], abs(2 * below - len(probes))
    low = high = 0
    for row in rows:
        goes_low = values[row] <= pivot
        rows[low], spare[high] = row, row
        low += goes_low
        high += not goes_low
    for at in range(high):
        rows[low + at] = spare[at]
    return low


@cpu_kernel
def cut_leaves(
    points: np.ndarray,
    levels: np.ndarray,
    weights: np.ndarray,
    power: int,
    classes: np.ndarray,
    sort: bool,
    order: np.ndarray,
) -> np.ndarray:
    """Arrange the donors' `order` as the leaves of a k-d tree. Returns where each leaf starts."""
    spare, edges = np.empty(len(order), np.int64), np.empty(len(order) + 1, np.int64)
    edges[0], leaves, ends = 0, 0, [len(order)]
    probes = np.empty(PROBES, np.int64)
    while ends:
        rows = order[edges[leaves] : ends[-1]]
        if len(rows) <= LEAF:
            leaves += 1
            edges[leaves] = ends.pop()
            continue
        low = 0
        if sort:
            mixed = False
            for at in range(PROBES):
                probes[at] = rows[at * len(rows) // PROBES]
                mixed |= classes[probes[at]] != classes[probes[0]]
            column = _widest(points, levels, weights, power, probes)
            if mixed:
                low = _partition(classes, rows, probes, spare)
            elif column >= 0:
                low = _partition(points[column], rows, probes, spare)
        if low == 0 or low == len(rows):
            low = max(1, len(rows) // (2 * LEAF)) * LEAF
        ends.append(edges[leaves] + low)
    return edges[: leaves + 1]


@cpu_kernel
def level_bits(
    points: np.ndarray, columns: np.ndarray, offsets: np.ndarray, words: int
) -> np.ndarray:
    """One bit set for each column's level, and none for NaN: int32 [words, rows]."""
    bits = np.zeros((words, points.shape[1]), np.int32)
    for at in range(len(columns)):
        for row, code in enumerate(points[columns[at]]):
            if not np.isnan(code):
                bit = np.uint64(offsets[at] + int(code))
                bits[bit >> np.uint64(5), row] |= np.int32(1 << (bit & np.uint64(31)))
    return bits


@cpu_kernel
def fill_leaves(
    points: np.ndarray,
    numbers: np.ndarray,
    tabled: np.ndarray,
    bits: np.ndarray,
    classes: np.ndarray,
    order: np.ndarray,
    edges: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Each leaf's numbers, absent levels and codes [leaves, columns, LEAF], then its box.

    The box is the least of each number and of its negative, the levels absent from all its rows,
    and the least class and negative of a class, each [leaves, columns]. A short leaf is padded with
    its last row.
    """
    count = len(edges) - 1
    values = np.empty((count, len(numbers), LEAF), np.float32)
    absent = np.empty((count, len(bits), LEAF), np.int32)
    codes = np.empty((count, len(tabled), LEAF), np.uint32)
    walls = np.empty((count, 2 * len(numbers)), np.float32)
    all_absent, class_walls = np.empty((count, len(bits)), np.int32), np.empty((count, 2), np.int32)
    rows = np.empty(LEAF, np.uint32)
    for leaf in range(count):
        first = last = classes[order[edges[leaf]]]
        for at in range(LEAF):
            rows[at] = order[min(edges[leaf] + at, edges[leaf + 1] - 1)]
            first, last = min(first, classes[rows[at]]), max(last, classes[rows[at]])
        class_walls[leaf, 0], class_walls[leaf, 1] = first, -last
        for column in range(len(numbers)):
            low = high = points[numbers[column], rows[0]]
            for at in range(LEAF):
                value = values[leaf, column, at] = points[numbers[column], rows[at]]
                low, high = min(low, value), max(high, value)
            walls[leaf, column], walls[leaf, len(numbers) + column] = low, -high
        for word in range(len(bits)):
            present = 0
            for at in range(LEAF):
                absent[leaf, word, at] = ~bits[word, rows[at]]
                present |= bits[word, rows[at]]
            all_absent[leaf, word] = ~present
        for column in range(len(tabled)):
            for at in range(LEAF):
                codes[leaf, column, at] = points[tabled[column], rows[at]]
    return values, absent, codes, walls, all_absent, class_walls


def stack_boxes(sides: np.ndarray, merge: np.ufunc) -> np.ndarray:
    """One part of the leaves' boxes as [sets, columns, LEAF]: a set for each branch of LEAF leaves.

    Further sets hold the branches' own boxes, which `merge` makes from their leaves'.
    """

    def in_sets(boxes: np.ndarray) -> np.ndarray:
        places = np.arange(len(boxes) + -len(boxes) % LEAF).reshape(-1, LEAF)
        return boxes.take(places, axis=0, mode="clip").transpose(0, 2, 1)

    branches = in_sets(sides)
    return np.ascontiguousarray(np.concatenate([branches, in_sets(merge.reduce(branches, axis=2))]))
