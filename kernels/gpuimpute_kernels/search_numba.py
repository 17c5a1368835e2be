"""The neighbour search on a CPU. It finds the same pairs as `plain_search`.

Donors are cut into leaves of similar rows, and LEAF leaves in a row make a branch. A query bounds
its distance to a branch, and then to its leaves, from below. It scans only the leaves that could
hold one of its running top k. Level codes are packed as one bit a level, so that one population
count finds the mismatches in many columns.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from gpuimpute_kernels.backend import cpu_kernel
from gpuimpute_kernels.devices import tile_elements
from gpuimpute_kernels.distances import Metric
from gpuimpute_kernels.lanes_numba import (
    LEAF,
    add_common_bits,
    add_differences,
    add_excesses,
    add_squared_excesses,
    add_squares,
    count_bits,
    lanes_within,
)
from gpuimpute_kernels.leaves_numba import cut_leaves, fill_leaves, level_bits, stack_boxes
from gpuimpute_kernels.search import TIED, Found, Limits

# With fewer queries than this, sorting the donors costs more than it saves.
LEAST_QUERIES_TO_SORT = 200
BATCH = 16
LIKELIEST = 3
_f32 = np.float32
_LARGEST = np.finfo(_f32).max


def search(
    metric: Metric, queries: Tensor, donors: Tensor, counts: Tensor, k: int, limits: Limits
) -> Iterator[Found]:
    own, theirs = _array(queries), _array(donors)
    levels, weights = np.array(metric.levels, np.int64), np.array(metric.weights, _f32)
    numbers, tabled = np.flatnonzero(levels == 0), np.array(list(metric.tables), np.int64)
    packed, offsets, word_weights = _bit_places(metric)
    keys, low, high = _array(limits.keys), _array(limits.low), _array(limits.high)
    rules = (keys, low, high, _array(limits.marks), _array(limits.barred))
    classes = keys[0] if len(keys) else np.zeros(theirs.shape[1], np.int32)
    sort = own.shape[1] >= LEAST_QUERIES_TO_SORT
    order = np.arange(len(classes))
    edges = cut_leaves(theirs, levels, weights, metric.power, classes, sort, order)
    own_bits, their_bits = (
        level_bits(points, packed, offsets, len(word_weights)) for points in (own, theirs)
    )
    leaves = fill_leaves(theirs, numbers, tabled, their_bits, classes, order, edges)
    boxes = tuple(map(stack_boxes, leaves[3:], (np.minimum, np.bitwise_and, np.minimum)))
    tables = [_array(table * metric.weights[at]).ravel() for at, table in metric.tables.items()]
    table_starts = np.cumsum([0, *map(len, tables)])
    costs = np.concatenate([np.empty(0, _f32), *tables]), table_starts, levels[tabled]
    known = ~np.isnan(own[numbers].T)
    values, value_weights = np.where(known, own[numbers].T, 0), known * weights[numbers]
    by_query = (
        values, value_weights, own_bits.T, np.tile(word_weights, (len(known), 1)), own[tabled].T,
        np.hstack([values, -values]), np.tile(value_weights, 2),
    )  # fmt: skip
    asked = tuple(np.ascontiguousarray(part) for part in by_query)
    room, done = theirs.shape[1] + tile_elements(donors.device) // 4, 0
    while done < own.shape[1]:
        reach = np.empty(own.shape[1] - done, _f32)
        out = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, _f32)
        run, pairs = _scan(
            asked, costs, leaves[:3], boxes, order, edges, _array(counts), rules, k, metric.power,
            done, reach, out,
        )  # fmt: skip
        parts = (torch.from_numpy(part[:pairs]) for part in out)
        yield Found(done, torch.from_numpy(reach[:run]), *parts)
        done += run


def _array(tensor: Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.numpy())


def _bit_places(metric: Metric) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns compared by mismatch, each one's first bit, and each word's weight."""
    packed = [at for at, levels in enumerate(metric.levels) if levels and at not in metric.tables]
    offsets: dict[int, int] = {}
    word_weights: list[float] = []
    for weight in Counter(metric.weights[at] for at in packed):
        bit = 32 * len(word_weights)
        for at in (at for at in packed if metric.weights[at] == weight):
            offsets[at], bit = bit, bit + metric.levels[at]
        word_weights += [weight] * (-(-bit // 32) - len(word_weights))
    columns, firsts = (np.array(list(part), np.int64) for part in (offsets, offsets.values()))
    return columns, firsts, np.array(word_weights, _f32)


@cpu_kernel
def _bound(
    asked: tuple, boxes: tuple, rules: tuple, power: int, query: int, which: int, floor: np.ndarray
) -> None:
    """Set floor[:LEAF] to the least distance that each box of one set allows."""
    _, _, bits, word_weights, _, both_ways, weights = asked
    walls, absent, classes = boxes
    first, last = (rules[1][0, query], rules[2][0, query]) if len(rules[1]) else (0, 0)
    for at in range(LEAF):
        outside = (classes[which, 0, at] > last) | (-classes[which, 1, at] < first)
        floor[at] = _f32(np.inf) if outside else _f32(0)
    add_common_bits(floor, absent, which, bits, word_weights, query)
    if power == 2:
        add_squared_excesses(floor, walls, which, both_ways, weights, query)
    else:
        add_excesses(floor, walls, which, both_ways, weights, query)


@cpu_kernel
def _lowest(floors: np.ndarray, member: int, count: int) -> int:
    place, lowest = 0, floors[member, 0]
    for at in range(count):
        if floors[member, at] < lowest:
            place, lowest = at, floors[member, at]
    return place


@cpu_kernel
def _insert(best: np.ndarray, distance: float, copies: int) -> None:
    """Put a distance among the rising `best`, as many times as its donor counts."""
    place = len(best) - 1
    while place >= 0 and best[place] > distance:
        moved = place >= copies and best[place - copies] > distance
        best[place] = best[place - copies] if moved else distance
        place -= 1


@cpu_kernel
def _may_serve(rules: tuple, query: int, donor: int) -> bool:
    keys, low, high, marks, barred = rules
    fits = True
    for limit in range(len(keys)):
        fits &= low[limit, query] <= keys[limit, donor] <= high[limit, query]
    for word in range(len(marks)):
        fits &= (marks[word, donor] & barred[word, query]) == 0
    return fits


@cpu_kernel
def _scan(
    asked: tuple,
    costs: tuple,
    leaves: tuple,
    boxes: tuple,
    order: np.ndarray,
    edges: np.ndarray,
    counts: np.ndarray,
    rules: tuple,
    k: int,
    power: int,
    first: int,
    reach: np.ndarray,
    out: tuple,
) -> tuple[int, int]:
    """Fill `out` with the pairs of as many queries as fit. Returns how many of each."""
    numbers, weights, bits, word_weights, codes = asked[:5]
    tables, table_starts, table_levels = costs
    leaf_numbers, leaf_absent, leaf_codes = leaves
    limited, count = len(rules[0]) + len(rules[3]) > 0, len(edges) - 1
    out_query, out_donor, out_distance = out
    branches = (count + LEAF - 1) // LEAF
    branch_floor = np.empty((BATCH, branches + LEAF), _f32)
    floor, total = np.empty((BATCH, LEAF), _f32), np.empty(LEAF, _f32)
    best, edge = np.empty((BATCH, k), _f32), np.empty(BATCH, _f32)
    visits, found = np.empty((BATCH, 2), np.int64), np.empty(BATCH, np.int64)
    seen, distances = np.empty((BATCH, len(order)), np.int32), np.empty((BATCH, len(order)), _f32)
    pairs = 0
    for start in range(0, len(reach), BATCH):
        size = min(BATCH, len(reach) - start)
        for member in range(size):
            query = first + start + member
            for at in range(0, branches, LEAF):
                which = branches + at // LEAF
                _bound(asked, boxes, rules, power, query, which, branch_floor[member, at:])
            edge[member], found[member] = _LARGEST, 0
            for place in range(k):
                best[member, place] = np.inf
        # Each query first visits its likeliest branches, to get a good edge. Then the batch goes
        # through the leaves together, so that each is fetched from memory once.
        for step in range(-min(LIKELIEST, branches // 8 + 1), branches):
            visitors = 0
            for member in range(size):
                branch = step if step >= 0 else _lowest(branch_floor, member, branches)
                if branch_floor[member, branch] <= edge[member]:
                    branch_floor[member, branch], query = np.inf, first + start + member
                    _bound(asked, boxes, rules, power, query, branch, floor[member])
                    likeliest = 0 if step >= 0 else _lowest(floor, member, LEAF)
                    visits[visitors, 0], visits[visitors, 1] = member, branch * LEAF + likeliest
                    visitors += 1
            for turn, visit in np.ndindex(LEAF, visitors):
                # From the likeliest leaf outwards.
                member, leaf = visits[visit, 0], visits[visit, 1] ^ turn
                if floor[member, leaf & (LEAF - 1)] > edge[member] or leaf >= count:
                    continue
                query, limit = first + start + member, edge[member]
                for at in range(LEAF):
                    total[at] = 0
                add_common_bits(total, leaf_absent, leaf, bits, word_weights, query)
                if power == 2:
                    add_squares(total, leaf_numbers, leaf, numbers, weights, query)
                else:
                    add_differences(total, leaf_numbers, leaf, numbers, weights, query)
                for column in range(codes.shape[1]):
                    if not np.isnan(codes[query, column]):
                        row = (
                            table_starts[column] + int(codes[query, column]) * table_levels[column]
                        )
                        for at in range(LEAF):
                            total[at] += tables[np.uint64(row) + leaf_codes[leaf, column, at]]
                close = lanes_within(total, limit)
                while close:
                    at, close = count_bits((close & -close) - 1), close & (close - 1)
                    if at >= edges[leaf + 1] - edges[leaf]:
                        break
                    if total[at] > limit:
                        continue
                    donor = order[edges[leaf] + at]
                    if limited and not _may_serve(rules, query, donor):
                        continue
                    seen[member, found[member]], distances[member, found[member]] = donor, total[at]
                    found[member] += 1
                    if total[at] < best[member, k - 1]:
                        _insert(best[member], total[at], counts[donor])
                        limit = edge[member] = min(best[member, k - 1] * _f32(1 + TIED), limit)
        for member in range(size):
            if pairs + found[member] > len(out_query):
                return start + member, pairs
            reach[start + member] = best[member, k - 1]
            for at in range(found[member]):
                if distances[member, at] <= edge[member]:
                    out_query[pairs], out_donor[pairs] = start + member, seen[member, at]
                    out_distance[pairs] = distances[member, at]
                    pairs += 1
    return len(reach), pairs
