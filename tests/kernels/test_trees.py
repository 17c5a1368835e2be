import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from gpuimpute_kernels.bins import search_cuts
from gpuimpute_kernels.boosting import boost
from gpuimpute_kernels.trees import ANY_DEPTH, forest, grow


def problem(levels, rows=400):
    rng = np.random.default_rng(levels)
    bins = rng.integers(0, [[256], [7], [2], [40]], (4, rows)).astype(np.uint8)
    value = np.sin(bins[0] / 40) + bins[1] * bins[2] / 4 + rng.normal(size=rows)
    if levels == 1:
        return bins, np.zeros(rows, np.int32), value
    return bins, (value.argsort().argsort() * levels // rows).astype(np.int32), np.ones(rows)


@pytest.mark.parametrize(("levels", "depth"), [(1, ANY_DEPTH), (4, 3)])
def test_a_tree_equals_scikit_learns(levels, depth):
    bins, channel, value = problem(levels)
    ours = forest(
        bins, channel, value, levels, bins, 1, False, 10, depth, 4, np.random.default_rng(0)
    )
    shape = {"min_samples_leaf": 10, "max_depth": depth, "random_state": 0}
    if levels == 1:
        theirs = DecisionTreeRegressor(**shape).fit(bins.T, value).predict(bins.T)[:, None]
    else:
        theirs = DecisionTreeClassifier(**shape).fit(bins.T, channel).predict_proba(bins.T)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_every_leaf_that_is_reached_holds_an_anchor():
    bins, channel, value = problem(1)

    def leaves(anchors):
        members, rng = np.arange(400, dtype=np.int32), np.random.default_rng(0)
        return grow(bins, members, channel, value, 1, bins, anchors, 3, ANY_DEPTH, 4, rng)[0]

    free, anchored = leaves(0), leaves(30)
    assert set(free) > set(free[:30])
    assert set(anchored) == set(anchored[:30])
    np.testing.assert_array_equal(
        np.argsort(anchored[:30], stable=True), np.argsort(free[:30], stable=True)
    )


@pytest.mark.parametrize("count", [0, 1, 2, 7, 8, 255])
def test_searching_equals_numpys(count):
    rng = np.random.default_rng(count)
    cuts = np.sort(rng.normal(size=count)).astype(np.float32)
    values = np.r_[cuts, rng.normal(size=500), -9, 9].astype(np.float32)
    out = np.empty(len(values), np.uint8)
    search_cuts(cuts, values, out)
    np.testing.assert_array_equal(out, np.searchsorted(cuts, values))


@pytest.mark.parametrize("levels", [0, 4])
def test_boosting_predicts_the_same_whether_or_not_equal_rows_share_a_point(levels):
    bins, channel, value = problem(levels or 1)
    bins, outcome = bins[1:3].copy(), channel.astype(float) if levels else value
    points, place = np.unique(bins, axis=1, return_inverse=True)

    def scores(points, place):
        shape = (20, 0.1, 5, 3, 2, np.random.default_rng(0))
        return boost(bins, outcome, levels, points.copy(), place.astype(np.uint32), *shape)[place]

    np.testing.assert_allclose(scores(points, place), scores(bins, np.arange(400)), atol=1e-4)
