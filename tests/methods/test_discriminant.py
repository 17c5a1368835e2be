import numpy as np
import pandas as pd
import pytest

import gpuimpute as gi


def test_dummies_as_predictors_leave_it_calibrated(device):
    rng, rows, levels = np.random.default_rng(0), 8000, 40
    sizes = np.arange(1, levels + 1) ** -0.7
    state = rng.choice(levels, rows, p=sizes / sizes.sum())
    frame = pd.DataFrame({"state": pd.Categorical(state)})
    for name in "abcdefgh":
        leanings = rng.normal(0, 1.5, (levels, 6))[state] + np.linspace(1, -2, 6)
        frame[name] = pd.Categorical((leanings + rng.gumbel(size=(rows, 6))).argmax(1))
    frame.loc[:2999, "state"] = np.nan
    imp = gi.impute(frame, 2, 2, 0, device)
    assert imp.plan.method.state == "discriminant"
    first, second = imp.filled_cells("state").to_numpy(int).reshape(2, -1)
    # The truth is one more draw, so a copy agrees with it as often as with another copy.
    right = (first == state[:3000]).mean()
    assert right > 0.5
    assert (first == second).mean() == pytest.approx(right, abs=4 * (2 * 0.25 / 3000) ** 0.5)


def many_levels(rows, levels, rng):
    sizes = np.arange(1, levels + 1) ** -0.8
    return rng.choice(levels, rows, p=sizes / sizes.sum())


def imputed(frame, truth, gaps, m, device):
    """[copies, gaps], for the first rows."""
    frame = frame.assign(level=pd.Categorical(truth))
    frame.loc[: gaps - 1, "level"] = np.nan
    imp = gi.impute(frame, m, 2, 0, device, methods="discriminant", lookups=False)
    return imp.filled_cells("level").to_numpy(int).reshape(m, -1)


def test_predictors_that_tell_nothing_make_it_no_surer(device):
    rng = np.random.default_rng(0)
    truth, frame = many_levels(7000, 300, rng), pd.DataFrame(rng.normal(size=(7000, 60)))
    copies = imputed(frame, truth, 5000, 6, device)
    agree, right = (copies[1:] == copies[:-1]).mean(), (copies == truth[:5000]).mean()
    assert agree == pytest.approx(right, abs=4 * (2 * right / 25_000) ** 0.5)


def test_a_predictor_that_nearly_fixes_the_level_keeps_its_exceptions_and_the_others_say(device):
    rng, rows, gaps = np.random.default_rng(0), 10_000, 4000
    truth = many_levels(rows, 100, rng)
    region = np.where(rng.random(rows) < 0.95, truth, rng.permutation(truth)) % 10
    wealth = rng.normal(size=100)
    frame = pd.DataFrame(
        {"region": pd.Categorical(region), "pay": wealth[truth] + rng.normal(size=rows)}
    )
    copies = imputed(frame, truth, gaps, 4, device)
    moved, pay = (truth % 10 != region).mean(), frame.pay[:gaps].to_numpy()
    assert (copies % 10 != region[:gaps]).mean() == pytest.approx(moved, abs=0.02)
    expected = np.corrcoef(wealth[truth[:gaps]], pay)[0, 1]
    assert np.corrcoef(wealth[copies[0]], pay)[0, 1] == pytest.approx(expected, abs=0.05)
    assert (copies == 0).mean() == pytest.approx((truth == 0).mean(), abs=0.015)
