import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import estimator_checks

import gpuimpute as gi


def quick(m=None, **options):
    return gi.Imputer(m, 1, random_state=0, **options)


@pytest.mark.filterwarnings("ignore::gpuimpute.errors.ImputationWarning")
@estimator_checks.parametrize_with_checks([quick()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "check",
    [
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_dataframe_column_names_consistency",
    ],
)
def test_scikit_learns_checks_of_tables(check):
    getattr(estimator_checks, check)("Imputer", quick())


@pytest.mark.parametrize("m", [None, 2])
def test_a_table_keeps_its_dtypes_and_observed_cells(m, device):
    frame = gi.datasets.tiny().frame.set_axis(range(1000, 1500))
    imputer = quick(m, device=device).set_output(transform="pandas").fit(frame[:300])
    filled = imputer.transform(frame[300:])
    assert filled.notna().all().all()
    pd.testing.assert_frame_equal(filled.mask(frame[300:].isna()), frame[300:])
    again = pickle.loads(pickle.dumps(imputer)).transform(frame[300:])
    pd.testing.assert_frame_equal(again, filled)


def test_the_best_guess_is_the_conditional_mean_of_a_normal():
    rng = np.random.default_rng(0)
    covariance = 0.6 ** np.abs(np.subtract.outer(range(4), range(4))) * np.outer(
        *[[1, 9, 1, 2]] * 2
    )
    truth = rng.multivariate_normal(np.zeros(4), covariance, 20_000)
    gapped = np.where(rng.random(truth.shape) < [0.2, 0.2, 0.2, 0], np.nan, truth)
    imputer = gi.Imputer(random_state=0).fit(gapped + 50)
    new = np.where(rng.random((40, 4)) < 0.5, np.nan, truth[:40])
    filled = imputer.transform(new + 50)
    for row, guess in zip(new, filled - 50, strict=True):
        seen = ~np.isnan(row)
        exact = covariance[:, seen] @ np.linalg.solve(covariance[seen][:, seen], row[seen])
        np.testing.assert_allclose(guess / [1, 9, 1, 2], exact / [1, 9, 1, 2], atol=0.08)
    alone = np.vstack([imputer.transform(row[None] + 50) for row in new])
    np.testing.assert_allclose(alone, filled, rtol=1e-6)


@pytest.mark.parametrize(("ordered", "levels"), [(False, 2), (False, 4), (True, 4), (False, 70)])
def test_the_best_guess_is_the_likeliest_level(ordered, levels):
    rng = np.random.default_rng(1)
    codes = rng.integers(0, levels, 3000)
    shuffled = np.arange(levels) if ordered else rng.permutation(levels)
    hint = np.where(rng.random(3000) < 0.9, codes, rng.integers(0, levels, 3000))
    frame = pd.DataFrame(
        {
            "level": pd.Categorical.from_codes(codes, shuffled.astype(str), ordered),
            "hint": pd.Categorical(hint),
            "amount": 10 * shuffled[hint] + rng.normal(size=3000).round(),
            "constant": 3.0,
        }
    )
    imputer = quick().set_output(transform="pandas").fit(frame)
    filled = imputer.transform(frame.assign(level=None, constant=np.nan))
    assert (filled.level.cat.codes == hint).all() and (filled.constant == 3).all()
    errors = imputer.transform(frame.assign(amount=np.nan)).amount - frame.amount
    assert errors.std() < 1.1 + 0.01 * frame.amount.std()  # the noise, and the prior's pull


@pytest.mark.parametrize("items", ["numbers", "ordinal"])
@pytest.mark.parametrize("trained_with_gaps", [False, True])
def test_a_score_and_its_items_are_guessed_from_the_rest_of_the_row(items, trained_with_gaps):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1.5, 1.5, 4000)
    parts = (x + rng.uniform(-1.5, 1.5, (3, 4000))).round()  # whose expectation is x
    whole = pd.DataFrame({"x": x, **dict(zip("abc", parts, strict=True)), "score": parts.sum(0)})
    if items == "ordinal":
        whole = whole.astype(dict.fromkeys("abc", pd.CategoricalDtype(np.arange(-3.0, 4), True)))
    lost = pd.DataFrame(False, whole.index, whole.columns)
    lost.iloc[:500, 1:] = lost.iloc[500:1000, 2:] = True
    frame = whole.mask(lost)
    imputer = gi.Imputer(random_state=0).set_output(transform="pandas")
    guessed = imputer.fit(frame if trained_with_gaps else frame[1000:]).transform(frame).score
    expected = np.r_[3 * x[:500], (parts[0] + 2 * x)[500:1000]]
    # The score has an SD of 3. Rounding three items to their likeliest level would cost 0.5.
    assert np.sqrt(np.mean((guessed[:1000] - expected) ** 2)) < 0.25


@pytest.mark.parametrize("trained_with_gaps", [False, True])
def test_a_wild_value_spoils_no_guess(trained_with_gaps):
    rng = np.random.default_rng(0)
    x, z, y = rng.standard_normal(3000) + rng.standard_normal((3, 3000)) * [[0], [0.5], [0.3]]
    whole = pd.DataFrame({"x": 50 + 10 * x, "z": z, "y": y})
    frame = whole.assign(x=whole.x.mask(whole.index < 500), y=whole.y.mask(whole.index // 500 == 1))

    def errors(frame):
        imputer = gi.Imputer(random_state=0).fit(frame if trained_with_gaps else frame[1000:])
        return np.sqrt(np.square(imputer.transform(frame[:1000]) - whole[:1000]).mean())

    mistyped = frame.assign(x=frame.x.mask(frame.index == 2000, 99_999))
    # Scores come in 100 bands, which costs a little in the tails.
    np.testing.assert_allclose(errors(mistyped), errors(frame), rtol=0.1)


def test_a_wild_column_of_mostly_zeros_is_not_guessed_as_all_zeros():
    rng = np.random.default_rng(0)
    z = rng.standard_normal(3000)
    spent = np.where(z + 0.3 * rng.standard_normal(3000) > 1, rng.normal(20, 2, 3000), 0)
    frame = pd.DataFrame({"z": z, "spent": np.r_[[np.nan] * 600, spent[600:-1], 3000]})
    guessed = gi.Imputer(random_state=0).fit_transform(frame)[:600, 1]
    straight = np.polyval(np.polyfit(z, spent, 1), z[:600]).clip(0)
    assert np.std(guessed - spent[:600]) < 1.05 * np.std(straight - spent[:600])


def test_partners_that_are_both_missing_follow_a_factor_of_many_levels():
    rng = np.random.default_rng(0)
    state, effects = rng.integers(40, size=6000), rng.standard_normal(40)
    a = effects[state] + 0.4 * rng.standard_normal(6000)
    frame = pd.DataFrame({"a": a, "b": a + 0.05 * rng.standard_normal(6000)})
    frame[:1000] = np.nan
    guessed = gi.Imputer(random_state=0).fit_transform(frame.assign(state=pd.Categorical(state)))
    # Each level's mean is known to 0.4 / sqrt(125).
    assert np.std(guessed[:1000, 0].astype(float) - effects[state[:1000]]) < 2 * 0.036


def test_the_run_behind_the_guesses_can_be_saved(tmp_path):
    run = quick().fit(gi.datasets.tiny().frame).imputation_
    run.save(tmp_path / "run")
    pd.testing.assert_frame_equal(gi.load(tmp_path / "run").complete(0), run.complete(0))


def test_floats_give_what_the_same_table_gives():
    rng = np.random.default_rng(2)
    x = rng.normal(size=300)
    flag, count = 5.0 * (x > rng.normal(size=300)), rng.poisson(np.exp(x))
    training = pd.DataFrame({"x": x, "flag": flag, "count": count, "id": np.arange(300)})
    imputer = quick().fit(training)
    new = training.mask(rng.random(training.shape) < [0.3, 0.3, 0.3, 0])
    filled = imputer.transform(new.astype(float))
    np.testing.assert_allclose(filled, imputer.transform(new))
    assert set(filled[:, 1]) == {0, 5} and (filled[:, 2] % 1 == 0).all() and filled[:, 2].min() == 0
    with pytest.warns(gi.ImputationWarning, match="'flag' has the levels 2"):
        assert (imputer.transform(new.astype(float).assign(flag=2.0))[:, 1] == 2).all()


def test_the_typical_draw_is_nearer_the_truth_than_one_draw():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    truth = np.column_stack([x, x + rng.normal(size=3000)])
    gapped = np.where(np.arange(3000)[:, None] % 2 * [0, 1], np.nan, truth)

    def squared_error(m):
        filled = gi.Imputer(m, 2, random_state=0).fit_transform(gapped)
        return np.mean((filled - truth)[1::2, 1] ** 2)

    # The residual variance is 1, which a draw doubles.
    assert squared_error(1) == pytest.approx(2, abs=0.3)
    assert squared_error(20) == pytest.approx(1.07, abs=0.17)


def test_it_fills_groups_that_look_not_asked_and_keeps_declared_rules():
    rng = np.random.default_rng(0)
    sex = rng.choice(["f", "m"], 400)
    frame = pd.DataFrame({"sex": sex, "births": np.where(sex == "f", rng.poisson(2, 400), np.nan)})
    assert not pd.isna(quick().fit_transform(frame)).any()
    ruled = quick(options={"ask_if": {"births": "sex == 'f'"}}).fit_transform(frame)
    assert (pd.isna(ruled[:, 1]) == (sex == "m")).all()


def test_rows_as_lists_keep_numbers_and_gaps_apart_from_text():
    rows = [[1.5, "a"], [2.5, "b"], [np.nan, "a"], [4.5, None], [3.5, "b"]]
    filled = quick().fit_transform(rows)
    assert 1.5 <= filled[2, 0] <= 4.5 and filled[3, 1] in ("a", "b")


def test_in_a_pipeline():
    survey = gi.datasets.tiny()
    X, y = survey.frame.drop(columns="wellbeing"), survey.complete["wellbeing"]
    labels = list(X.select_dtypes("category"))

    def score(*first, data):
        encode = make_column_transformer((OneHotEncoder(), labels), remainder="passthrough")
        return cross_val_score(make_pipeline(*first, encode, Ridge()), data, y, cv=3).mean()

    full = score(data=survey.complete[list(X)])
    assert score(quick().set_output(transform="pandas"), data=X) > 0.75 * full > 0


def test_the_array_holds_the_cells_of_the_table():
    frame = gi.datasets.tiny().frame[:100]
    frame = frame.assign(
        note=[None, *map("text {}".format, range(99))],
        grade=pd.Categorical([1, 2, None, 3] * 25),
        day=pd.date_range("2020-01-01", periods=100),
        count=pd.array([1, None, 3, 4] * 25, "Int64"),
    )
    imputer = gi.Imputer(random_state=0).fit(frame)
    array, table = imputer.transform(frame), imputer.set_output(transform="pandas").transform(frame)
    assert np.isnan(array[0, frame.columns.get_loc("note")])
    assert array[1:].tolist() == table[1:].astype(object).to_numpy().tolist()
