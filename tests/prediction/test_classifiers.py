import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import CategoricalNB, GaussianNB

import gpuimpute as gi
from gpuimpute import prediction


def held_out(cv, copy=0):
    return cv._measures[cv.best].held.log_odds[0, copy]


def design(frame):
    numbers = frame[["x", "z", "noise"]]
    parts = [(numbers - numbers.mean()) / numbers.std(ddof=0), pd.get_dummies(frame["g"])]
    return pd.concat([*parts, frame["flag"] == "on"], axis=1).to_numpy(float)


def test_logistic_is_each_folds_fit_in_each_copy(simulated, device):
    imp = gi.impute(simulated(missing=0.2), m=3, iterations=1, seed=0, device=device)
    cv = gi.cross_validate(imp, "y", folds=3, seed=0)
    for copy, frame in enumerate(imp.without(["y"])):
        frame["y"] = (imp.frame["y"] == "yes") * 1
        for fold in range(3):
            held = (cv.folds[0] == fold).to_numpy()
            fit = smf.logit("y ~ x + z + g + noise + flag", frame[~held]).fit(disp=0)
            expected = logit(fit.predict(frame[held]))
            np.testing.assert_allclose(held_out(cv, copy)[held], expected, atol=0.02)


@pytest.mark.parametrize(
    "model", [prediction.Ridge(8), prediction.Lasso(4), prediction.ElasticNet(6)]
)
def test_penalties_are_scikit_learns(simulated, model, device):
    frame = simulated()
    cv = gi.cross_validate(gi.impute(frame, m=1, device=device), "y", model, folds=2, seed=0)
    x, held = design(frame), (cv.folds[0] == 1).to_numpy()
    peer = LogisticRegression(
        C=1 / model.penalty, l1_ratio=model.l1_ratio, solver="saga", tol=1e-7, max_iter=9999
    ).fit(x[~held], frame["y"][~held])
    np.testing.assert_allclose(held_out(cv)[held], peer.decision_function(x[held]), atol=0.01)
    if model.l1_ratio == 1:
        assert (cv.final().coefficients == 0).any()


@pytest.mark.parametrize(("rows", "columns", "penalty"), [(20_000, 6, 0.3), (60, 150, 5.0)])
def test_the_lasso_is_optimal_with_collinear_levels_and_more_columns_than_rows(
    rows, columns, penalty, device
):
    rng = np.random.default_rng(0)
    x = 0.7**0.5 * rng.normal(size=(rows, columns)) + 0.3**0.5 * rng.normal(size=(rows, 1))
    x, g = (x - x.mean(0)) / x.std(0), rng.integers(5, size=rows)
    y = x[:, 0] - x[:, 1] / 2 + np.array([0, 0, 0, 0.5, 1.5])[g] + rng.logistic(size=rows) > 1
    imp = gi.impute(pd.DataFrame(x).assign(g=pd.Categorical(g), y=y), m=1, device=device)
    cv = gi.cross_validate(imp, "y", prediction.Lasso(penalty), folds=2, seed=0)
    (intercept, *slopes), x = cv.final().coefficients, np.c_[x, np.eye(5)[g]]
    # At the maximum the score equals the penalty, or at a zero does not exceed it.
    score, signs = (y - expit(intercept + x @ slopes)) @ x / penalty, np.sign(slopes)
    assert not signs[-5:].all()  # or a shift of all five against the intercept would gain
    np.testing.assert_allclose(np.where(signs, score, 0), signs, atol=0.1)
    assert np.abs(score).max() < 1.1


def test_tuning_shrinks_noise_more_than_signal(simulated):
    chosen = [
        gi.cross_validate(gi.impute(simulated(signal=signal), m=1), "y", "ridge", folds=3, seed=0)
        .choices["penalty"]
        .median()
        for signal in (0, 3)
    ]
    assert chosen[0] > 20 * chosen[1]


@pytest.mark.parametrize("seed", range(3))
def test_stepwise_matches_a_search_by_refitting(simulated, seed, device):
    frame = simulated(400, seed, signal=0.45)
    imp = gi.impute(frame, m=1, device=device)
    found = gi.cross_validate(imp, "y", "stepwise", folds=2).final().coefficients
    data, names = frame.assign(y=(frame["y"] == "yes") * 1), ["x", "z", "g", "noise", "flag"]

    def aic(terms):
        return smf.logit("y ~ " + " + ".join(["1", *terms]), data).fit(disp=0).aic

    kept = frozenset(names)
    while (best := min([kept, *(kept ^ {name} for name in names)], key=aic)) != kept:
        kept = best
    assert {name.partition("[")[0] for name in found.index[found != 0][1:]} == kept


def test_stepwise_keeps_the_parts_of_an_interaction(simulated):
    frame = simulated(signal=0)
    frame["y"] = (frame["x"] * frame["noise"] + np.random.default_rng(0).normal(size=600)) > 0
    cv = gi.cross_validate(gi.impute(frame, m=1), "y ~ x * noise", "stepwise", folds=2)
    assert (cv.final().coefficients != 0).all()


def test_glmm_is_the_mixed_models_prediction(simulated, device):
    frame, formula = simulated(), "y ~ x + z + (1 | g)"
    imp = gi.impute(frame, m=1, device=device)
    cv = gi.cross_validate(imp, formula, "glmm", folds=2, seed=0)
    held = (cv.folds[0] == 0).to_numpy()
    fit = gi.glmm(formula, frame[~held], family="binomial", quadrature=1)
    beta, new = fit.table["estimate"], frame[held]
    effects = fit.random_effects["estimate"].to_numpy()[new["g"].cat.codes]
    expected = beta["Intercept"] + beta["x"] * new["x"] + beta["z"] * new["z"] + effects
    np.testing.assert_allclose(held_out(cv)[held], expected, atol=0.01)


def test_naive_bayes_is_scikit_learns(simulated, device):
    frame = simulated()
    cv = gi.cross_validate(gi.impute(frame, m=1, device=device), "y", "naive_bayes", folds=2)
    held, y = (cv.folds[0] == 0).to_numpy(), frame["y"]
    numbers = frame[["x", "z", "noise"]]
    codes = frame[["g", "flag"]].apply(lambda column: column.cat.codes)
    expected = -logit((y[~held] == "yes").mean())
    for peer, x in ((GaussianNB(), numbers), (CategoricalNB(), codes)):
        expected = expected + np.diff(peer.fit(x[~held], y[~held]).predict_log_proba(x[held]))[:, 0]
    np.testing.assert_allclose(held_out(cv)[held], expected, atol=1e-4)


def test_trees_find_what_a_line_cannot_and_are_tuned(simulated):
    frame = simulated(400)
    frame["y"] = frame["x"].abs() > 1
    models = {
        "line": LogisticRegression(),
        "forest": prediction.Forest(5, {"min_samples_leaf": [150, 3]}),
        "boosting": prediction.Boosting({"max_iter": [1, 15]}),
    }
    cv = gi.cross_validate(gi.impute(frame, m=1), "y", models, folds=2, inner_folds=2, seed=0)
    assert cv.table["auc"].gt(0.95).tolist() == [False, True, True]
    assert cv.choices["min_samples_leaf"].dropna().tolist() == [3, 3]
    assert cv.choices["max_iter"].dropna().tolist() == [15, 15]


def test_results_depend_on_neither_units_nor_labels(simulated):
    frame = simulated(300)
    other = frame.assign(
        z=frame["z"] * 1e6 + 1e12, g=frame["g"].cat.reorder_categories([*"fedcba"])
    )
    models = ["logistic", prediction.Ridge(5), prediction.Lasso(2), "naive_bayes"]
    one, two = (
        gi.cross_validate(gi.impute(own, m=1), "y", models, folds=2, seed=0).table
        for own in (frame, other)
    )
    np.testing.assert_allclose(one["brier"], two["brier"], rtol=1e-3)


def test_separation_collinearity_and_rare_levels_give_finite_scores(simulated):
    frame = simulated(120).assign(twin=lambda f: 2 * f["x"], constant=1.0, rare="usual")
    frame["y"], frame.loc[0, "rare"] = frame["x"] > 0.6, "once"
    models = ["logistic", "ridge", "lasso", "stepwise", "naive_bayes"]
    table = gi.cross_validate(gi.impute(frame, m=1), "y", models, [None, "up"], folds=2).table
    assert (table["auc"] > 0.85).all()
    assert np.isfinite(table[["auc_low", "brier", "sensitivity"]]).all(axis=None)
