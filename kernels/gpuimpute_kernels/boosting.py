"""Stochastic gradient boosting of the trees in `trees`, on a CPU."""

import numpy as np

from gpuimpute_kernels.backend import cpu_kernel
from gpuimpute_kernels.trees import add_leaves, grow

# Shrinks a leaf's step as one more row of unit curvature would.
RIDGE = 1.0


@cpu_kernel
def boost(
    taught: np.ndarray,
    outcome: np.ndarray,
    levels: int,
    points: np.ndarray,
    place: np.ndarray,
    rounds: int,
    rate: float,
    least_rows: int,
    most_depth: int,
    tries: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Predictions [points, 1] or, if there are levels, log odds [points, levels].

    Taught row i is points[:, place[i]]. Rows that share a point share its prediction's cost.
    """
    size, outputs, taught_points = len(outcome), max(1, levels), place.max() + 1
    scores = np.empty((points.shape[1], outputs), np.float32)
    for output in range(outputs):
        scores[:, output] = np.log((outcome == output).sum() + 0.5) if levels else outcome.mean()
    channel, mixed, order = np.zeros(size, np.int32), np.empty(size), np.empty(size, np.int32)
    # A row's answer is `amount` in one output, and its gradient that less its point's `fitted`.
    given = outcome.astype(np.int32) if levels else channel
    amount = np.ones(size) if levels else outcome
    fitted, expected = np.empty((taught_points, outputs), np.float32), np.empty(taught_points)
    for _ in range(rounds):
        members, mixture = _half(order, size < 4 * least_rows, rng), rng.standard_normal(outputs)
        in_use, counts = _points_of(members, place, taught_points)
        for point in in_use:
            if levels:
                _softmax(scores, point, fitted)
            else:
                fitted[point, 0] = scores[point, 0]
            expected[point] = 0
            for output in range(outputs):
                expected[point] += mixture[output] * fitted[point, output]
        for row in members:
            mixed[row] = mixture[given[row]] * amount[row] - expected[place[row]]
        leaf, edges = grow(
            taught, members, channel, mixed, 1, points, 0, least_rows, most_depth, tries, rng
        )
        pull = np.zeros((len(edges) - 1, outputs))
        stiffness = np.full_like(pull, RIDGE)
        for row in members:
            pull[leaf[place[row]], given[row]] += amount[row]
        for point in in_use:
            for output in range(outputs):
                mean = fitted[point, output]
                pull[leaf[point], output] -= counts[point] * mean
                stiffness[leaf[point], output] += counts[point] * (
                    mean * (1 - mean) if levels else 1
                )
        # The levels' steps overlap: with two, each alone would reach the optimum.
        damping = rate * (1 - 1 / levels if levels else 1.0)
        add_leaves(scores, (pull / stiffness * damping).astype(np.float32), leaf)
    return scores


@cpu_kernel
def _half(rows: np.ndarray, everyone: bool, rng: np.random.Generator) -> np.ndarray:
    """A random half of the rows' numbers, or all, written to the start of `rows`."""
    count = coins = 0
    for row in range(len(rows)):
        coins = coins >> 1 if row % 32 else int(rng.random() * (1 << 32))
        rows[count] = row
        count += coins & 1 | everyone
    return rows[:count]


@cpu_kernel
def _points_of(rows: np.ndarray, place: np.ndarray, points: int) -> tuple[np.ndarray, np.ndarray]:
    """The points that those rows are at, and how many are at each point."""
    in_use, counts, used = np.empty(points + 1, np.int32), np.zeros(points, np.int32), 0
    for row in rows:
        in_use[used] = point = place[row]
        used += counts[point] == 0
        counts[point] += 1
    return in_use[:used], counts


@cpu_kernel
def _softmax(scores: np.ndarray, row: int, out: np.ndarray) -> None:
    top, total = scores[row, 0], np.float32(0)
    for level in range(scores.shape[1]):
        top = max(top, scores[row, level])
    for level in range(scores.shape[1]):
        out[row, level] = np.exp(scores[row, level] - top)
        total += out[row, level]
    for level in range(scores.shape[1]):
        out[row, level] /= total
