from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import gpuimpute as gi
from gpuimpute.methods import AssociationRules


def survey():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, [2, 3, 4, 5], (300, 4))
    y = np.where(
        rng.random(300) < 0.5, (codes[:, 0] + codes[:, 1]) % 3, rng.choice([0, 0, 1, 2], 300)
    )
    frame = pd.DataFrame(np.c_[codes, y], columns=list("abcdy")).astype("category")
    return frame.mask(rng.random(frame.shape) < 0.2)


def brute_force(frame, rules):
    """Each gap's level by the most confident rule that fits, or NaN."""
    values = frame.astype(float).to_numpy()
    known = values[frame.y.notna()]
    counts, found = np.bincount(known[:, -1].astype(int)), []
    for row in values[frame.y.isna()]:
        fitting = [(-1, 0, np.nan)]
        for length in range(1, rules.longest + 1):
            for given in map(list, combinations(range(4), length)):
                alike = known[(known[:, given] == row[given]).all(1), -1].astype(int)
                for level, count in enumerate(np.bincount(alike)):
                    confidence = count / len(alike)
                    beats_mode = rules.variant < 3 or confidence > counts.max() / len(known)
                    supported = count >= max(1, rules.support * len(known))
                    if supported and confidence >= rules.confidence and beats_mode:
                        fitting.append((confidence, counts[level], level))
        found.append(max(fitting)[2])
    return np.array(found)


def run(frame, rules, device="cpu"):
    imp = gi.impute(frame, 1, 2, 0, device, methods={"y": rules})
    return imp.complete(0).y[frame.y.isna()].to_numpy(float), imp.plan.why["y"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"variant": 2, "support": 0.05, "longest": 2},
        {"variant": 3, "support": 0.1},
        {"variant": 2, "support": 0, "confidence": 0.8, "longest": 4},
    ],
)
def test_rules_equal_a_brute_force_search(options, device):
    frame, rules = survey(), AssociationRules(**options)
    expected = np.nan_to_num(brute_force(frame, rules), nan=frame.y.mode()[0])
    np.testing.assert_array_equal(run(frame, rules, device)[0], expected)


@pytest.mark.parametrize(
    ("options", "note"), [({"variant": 1}, "a random answer"), ({"fallback": "knn"}, "neighbour's")]
)
def test_fallbacks_fill_only_the_gaps_with_no_rule(options, note):
    frame, rules = survey(), AssociationRules(support=0.03, confidence=0.7, **options)
    expected, (drawn, why) = brute_force(frame, rules), run(frame, rules)
    ruled = ~np.isnan(expected)
    assert 5 < ruled.sum() < len(ruled) - 5 and note in why
    np.testing.assert_array_equal(drawn[ruled], expected[ruled])
    assert len(set(drawn[~ruled])) == 3


def test_the_neighbours_are_near():
    frame = pd.DataFrame({"x": np.arange(300.0)})
    truth = pd.Series(np.where(frame.x // 30 % 2, 1.0, 0.0))
    frame["y"] = truth.mask(frame.x % 30 == 15)
    drawn, _ = run(frame, AssociationRules(support=1, fallback="knn"))
    np.testing.assert_array_equal(drawn, truth[frame.y.isna()])


def test_too_long_a_search_is_refused():
    with pytest.raises(gi.InputError, match="Lower `longest`"):
        gi.make_plan(gi.datasets.mixed(200).frame, methods=AssociationRules(longest=8))


def test_rules_on_many_rare_levels_equal_a_brute_force_search(device):
    frame, rules = survey(), AssociationRules(variant=2, support=0)
    frame["d"] = pd.Categorical(np.random.default_rng(1).integers(0, 60, 300))
    expected = np.nan_to_num(brute_force(frame, rules), nan=frame.y.mode()[0])
    np.testing.assert_array_equal(run(frame, rules, device)[0], expected)


@pytest.mark.parametrize("commoner", [0, 1])
def test_a_tie_goes_to_a_level_that_is_barely_commoner(commoner):
    y = np.r_[np.arange(4000) % 2, commoner, np.nan]
    frame = pd.DataFrame({"x": np.arange(4002) != 4000, "y": y})
    assert run(frame, AssociationRules(variant=2))[0] == [commoner]
