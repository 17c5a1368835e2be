import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpuimpute as gi
from gpuimpute.diagnostics.distributions import Distribution


@pytest.fixture(scope="module")
def imp():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    frame = pd.DataFrame({"x": x, "y": x + rng.normal(size=2000)})
    frame["k"] = pd.Categorical(rng.integers(30, size=2000))
    frame.loc[rng.logistic(size=2000) < 2 * x - 1, "y"] = np.nan
    frame.loc[rng.random(2000) < 0.05, "k"] = np.nan
    return gi.impute(frame, m=4, iterations=2, seed=0, methods={"k": "sample"}, not_asked="impute")


def test_the_table_agrees_with_the_completed_copies(imp):
    table, frame = imp.distributions, imp.frame
    y, k = (pd.concat(copy[name][frame[name].isna()] for copy in imp) for name in "yk")
    assert table.mean_imputed["y"] == pytest.approx(y.mean())
    assert table.distance["y"] == pytest.approx(stats.ks_2samp(y, frame.y.dropna()).statistic)
    apart = k.value_counts(normalize=True) - frame.k.value_counts(normalize=True)
    assert table.distance["k"] == pytest.approx(apart.abs().sum() / 2)
    assert imp.attention.query("finding.str.contains('differ')").column.tolist() == ["y"]


def test_histograms_lose_no_value(imp):
    for place in (1, 2):
        shares = Distribution.of(imp, place).histogram()
        np.testing.assert_allclose([shares.observed.sum(), *shares.imputed.sum(1)], 1)
    assert shares.labels[-1] == "(19 others)"
    assert [panel.get_title("left") for panel in imp.plot_distributions().axes] == ["y", "k"]
