import numpy as np
import pandas as pd
import pytest

import gpuimpute as gi
from gpuimpute.prediction.resampling import Job

OWN = ["logistic", "ridge", "lasso", "elastic_net", "stepwise", "glmm", "naive_bayes"]
TREES = [
    gi.prediction.Forest(8, {"min_samples_leaf": [1]}),
    gi.prediction.Boosting({"max_iter": [8]}),
]
SAMPLERS = [None, "up", "down", "smote"]


def noise_table(rows=240, columns=12, seed=0):
    """Nothing predicts y, and 85% of the numbers are missing."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    frame = frame.mask(rng.random(frame.shape) < 0.85)
    return frame.assign(g=rng.choice(list("abcd"), rows), y=rng.random(rows) < 0.3)


@pytest.fixture(scope="module")
def noise():
    frame = noise_table()
    predictors = {name: ["y", "g"] for name in frame.columns[:-2]}
    return gi.impute(frame, m=2, iterations=1, seed=0, methods="normal", predictors=predictors)


def test_noise_scores_a_half_with_every_model_and_sampler(noise):
    options = {"groups": "g", "folds": 2, "inner_folds": 2, "seed": 0}
    table = gi.cross_validate(noise, "y", [*OWN, *TREES], SAMPLERS, **options).table
    assert len(table) == 36
    # The Mann-Whitney SD, and √2 because the two folds train on each other.
    y = noise.frame["y"]
    sd = np.sqrt(2 * len(y) / (12 * y.sum() * (~y).sum()))
    assert (table["auc"] - 0.5).abs().max() < 2.5 * sd


def test_the_copies_as_given_do_leak(noise):
    leaky = gi.cross_validate(noise, "y", folds=2, seed=0, reimpute=False)
    assert leaky.table["auc"].item() > 0.7
    assert "too good" in str(leaky)


def test_imputed_predictors_do_not_depend_on_any_outcome(simulated):
    frame = simulated(200, missing=0.4)
    shuffled = frame.assign(y=np.random.default_rng(0).permutation(frame["y"]))
    options = {
        "predictors": {"x": ["y", "z", "y:z", "g"]},
        "interactions": ["y:flag"],
        "exclude": {"z": ["y"], "y": ["x"]},
        "bounds": {"noise": (-9, "8 + (y == 'yes')")},
        "methods": {"flag": gi.methods.HotDeck(classes=["y", "g"])},
    }
    runs = [gi.impute(own, m=2, iterations=2, seed=1, **options) for own in (frame, shuffled)]
    assert not runs[0].complete(1)["x"].equals(runs[1].complete(1)["x"])
    one, other = (gi.cross_validate(run, "y", folds=2)._problem.data for run in runs)
    pd.testing.assert_frame_equal(one.long(), other.long())
    assert one.options.bounds == {"noise": (-9, None)}


@pytest.mark.filterwarnings("ignore:Some questions")
def test_columns_derived_from_or_gated_by_the_outcome_are_left_out():
    rng = np.random.default_rng(1)
    y = rng.random(600) < 0.3
    frame = pd.DataFrame({"y": np.where(y, "yes", "no"), "x": rng.normal(size=600)})
    frame["declared"] = np.where(y, rng.normal(size=600), np.nan)
    frame["detected"] = np.where(y, rng.normal(size=600), np.nan)
    frame["later"] = np.where(frame["declared"] > 0, rng.normal(size=600), np.nan)
    frame["score"], frame["copy"] = np.nan, np.where(y, "case", "control")
    frame.loc[::3, "x"] = np.nan
    frame.loc[::7, "copy"] = None
    rules = {
        "ask_if": {"declared": "y == 'yes'", "later": "declared > 0"},
        "derived": {"score": "x + 5 * (y == 'yes')"},
    }
    imp = gi.impute(frame, m=2, iterations=2, seed=0, **rules)
    cv = gi.cross_validate(imp, "y", folds=3, seed=0)
    assert list(cv.importance().index) == ["x"]
    assert cv.table["auc_low"].item() < 0.5 < cv.table["auc_high"].item()
    with pytest.raises(gi.InputError, match="'score' cannot predict"):
        gi.cross_validate(imp, "y ~ x + score")


def test_a_question_marked_as_asked_only_of_cases_is_left_out():
    from gpuimpute.files.not_asked import mark

    y = np.arange(40) < 5  # too few for the rule to be detected
    frame = pd.DataFrame(
        {"y": y, "x": np.arange(40.0) % 7, "onset": np.where(y, range(40), np.nan)}
    )
    mark(frame, {"onset": ~y})
    imp = gi.impute(frame, m=1, iterations=1)
    assert not imp.rules["ask_if"]
    assert imp.revealing(["y"]) == ["y", "onset"]


def test_the_sources_of_a_derived_outcome_are_left_out(simulated):
    frame = simulated(300, missing=0.2).assign(high=np.nan)
    imp = gi.impute(frame, m=2, iterations=1, seed=0, derived={"high": "1 * (noise > 0.5)"})
    cv = gi.cross_validate(imp, "high", folds=3, seed=0)
    assert cv.predictions().index.equals(frame.index[frame["noise"].notna()])
    assert "noise" not in cv._problem.data.frame


def test_a_survival_time_is_part_of_its_event(simulated):
    frame = simulated(100, missing=0.2).assign(time=np.arange(100.0) % 17)
    imp = gi.impute(frame, m=1, iterations=1, seed=0, survival=("time", "y == 'yes'"))
    assert imp.revealing(["y"]) == ["y", "time"]
    assert imp.without(["y", "time"]).options.survival is None


def test_imputed_outcomes_are_never_scored(simulated):
    frame = simulated(300, missing=0.1)
    frame.loc[::4, "y"] = None
    cv = gi.cross_validate(gi.impute(frame, m=2, iterations=1, seed=0), "y", folds=3, repeats=2)
    assert cv.folds.index.equals(frame.dropna(subset="y").index)
    assert cv.confusion().to_numpy().sum() == pytest.approx(225)
    assert cv.predict().index.equals(frame.index[::4])


@pytest.mark.parametrize(
    ("model", "sampler"),
    [("logistic", None), ("lasso", "up"), ("ridge", "smote"), ("glmm", None), (TREES[0], "down")],
)
def test_held_out_outcomes_change_no_prediction_or_choice(simulated, model, sampler):
    from dataclasses import replace

    imp = gi.impute(simulated(300, missing=0.2), m=2, iterations=1, seed=0)
    groups = "g" if model == "glmm" else None
    cv = gi.cross_validate(imp, "y", model, sampler, groups=groups, folds=2, inner_folds=2, seed=0)
    (procedure,) = cv._procedures.values()
    folds, y = cv.folds.to_numpy().T, procedure.dealer.y
    # Fold 1 is fitted second, from a start that has seen its rows.
    held = folds[0] == 1
    flipped = replace(procedure, dealer=replace(procedure.dealer, y=y ^ held))
    one, other = (own.hold_out(folds, cv._seeds, lambda _: None) for own in (procedure, flipped))
    np.testing.assert_allclose(one.log_odds[..., held], other.log_odds[..., held], atol=0.02)
    assert one.choices[1].settings == other.choices[1].settings
    assert one.choices[1].cut == pytest.approx(other.choices[1].cut, abs=0.02)
    assert np.abs(one.log_odds - other.log_odds)[..., ~held].max() > 1


def test_samplers_see_training_rows_only(simulated):
    from gpuimpute.prediction.resampling import as_sampler, trainings

    problem = gi.cross_validate(gi.impute(simulated(300), m=1), "y ~ x", folds=2)._problem
    (x,) = (own.first[:, 0] for own in problem.predictors.values.values())
    job, cpu = Job(x < 0.5, [0], 0), problem.data.device
    for name in ("up", "down", "smote"):
        ((_, _, training),) = trainings(
            problem.predictors, problem.y, [job], as_sampler(name, cpu), cpu
        )
        (own,), counts = training.predictors.values.values(), training.counts[0]
        assert own.first[counts > 0].max() < 0.5
        assert np.average(training.y, weights=counts) == pytest.approx(0.5, abs=0.05)


def test_clusters_share_a_fold(simulated):
    frame = pd.concat([simulated(150, signal=0).assign(person=range(150))] * 3, ignore_index=True)
    imp = gi.impute(frame, m=1, kinds={"person": "carry"})
    apart, together = (
        gi.cross_validate(imp, "y", TREES[0], folds=3, cluster=cluster, seed=0)
        for cluster in (None, "person")
    )
    assert (together.folds[0].groupby(frame["person"]).nunique() == 1).all()
    assert apart.table["auc"].item() > 0.8
    assert together.table["auc"].item() < 0.65


def test_a_dot_beside_random_intercepts_leaves_out_an_identifier(simulated):
    frame = simulated(200, signal=0).sort_values("y").assign(serial=np.arange(200))
    imp = gi.impute(frame, m=1, seed=0, kinds={"serial": "carry"})
    cv = gi.cross_validate(imp, "y ~ . + (1 | g)", "glmm", folds=2, seed=0)
    assert set(cv.importance().index) == {"x", "z", "g", "noise", "flag"}


def test_screening_finds_nothing_from_the_withheld_outcome():
    rng = np.random.default_rng(0)
    y, z = rng.random(400) < 0.5, rng.normal(size=400)
    x = np.where(y, z, -z) + rng.normal(size=400) / 2
    frame = pd.DataFrame({"y": y, "z": z, "x": np.where(rng.random(400) < 0.4, np.nan, x)})
    runs = [gi.impute(frame.assign(y=own), 2, 2, seed=0) for own in (y, rng.permutation(y))]
    assert "screening added y:z" in runs[0].plan.why["x"]
    one, other = (gi.cross_validate(run, "y", folds=2)._problem.data for run in runs)
    pd.testing.assert_frame_equal(one.long(), other.long())


@pytest.mark.parametrize("model", ["logistic", "glmm"])
def test_a_level_that_is_held_out_whole_keeps_nothing_of_another_folds_fit(model):
    rng, rows = np.random.default_rng(0), np.arange(60_000)
    village, team = rows % 6, rows // 6 % 30
    eta = np.linspace(-0.1, 0.1, 6)[village] + rng.normal(size=30)[team]
    frame = pd.DataFrame({"village": village, "team": team}, dtype="category")
    frame["y"] = rng.logistic(size=len(rows)) < eta
    options = {"groups": "team"} if model == "glmm" else {}
    cv = gi.cross_validate(
        gi.impute(frame, m=1), "y", model, cluster="village", folds=3, seed=0, **options
    )
    # A fold's two villages are both new to its model, which so cannot tell them apart.
    means = cv.predictions()["probability"].groupby([cv.folds[0], village]).mean()
    assert means.groupby(level=0).agg(np.ptp).max() < 2e-3
