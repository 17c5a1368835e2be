import numpy as np
import pandas as pd
import pytest

import gpuimpute as gi


def linear(rows, seed, centre=0.0):
    """y = 1 + 2x + N(0, 1), and P(group = b) = expit(z)."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(centre, 1, rows), rng.normal(size=rows)
    group = np.where(rng.random(rows) < 1 / (1 + np.exp(-z)), "b", "a")
    y = 1 + 2 * x + rng.normal(size=rows)
    return pd.DataFrame({"x": x, "z": z, "y": y, "group": pd.Categorical(group)})


def with_gaps(frame, columns, share=0.2, seed=0):
    rng = np.random.default_rng(seed)
    return frame.assign(**{c: frame[c].mask(rng.random(len(frame)) < share) for c in columns})


@pytest.fixture(scope="module")
def imp():
    return gi.impute(with_gaps(linear(4000, 0), ["y"]), 4, 3, seed=1, methods="normal")


def test_new_rows_follow_the_training_model_whatever_their_own_relation(device):
    training = with_gaps(linear(4000, 0), ["y"])
    imp = gi.impute(training, 4, 2, seed=1, device=device, methods="normal", chains_per_block=3)
    new = linear(2000, 1, centre=1.5)
    new["y"] = (-50 * new.x).mask(new.index < 1000)
    for copy in imp.transform(new):
        errors = (copy.y - 1 - 2 * copy.x)[:1000]
        assert abs(errors.mean()) < 0.2  # four SEs of the rows and of the drawn line
        assert errors.std() == pytest.approx(1, abs=0.1)
        pd.testing.assert_frame_equal(copy[1000:], new[1000:])


def test_other_rows_do_not_change_a_row(imp):
    new = with_gaps(linear(200, 2), ["x", "y", "group"])
    changed = new.assign(z=new.z.where(new.index < 100, 40.0), x=new.x + 9 * (new.index >= 100))
    first, second = (imp.transform(rows).complete(1)[:100] for rows in (new, changed))
    pd.testing.assert_frame_equal(first, second)


@pytest.mark.parametrize("gaps", [[], ["y"]])
def test_columns_that_were_complete_get_models(gaps, device):
    imp = gi.impute(with_gaps(linear(4000, 0), gaps), 2, 2, seed=1, device=device)
    truth = linear(3000, 3)
    filled = imp.transform(truth.assign(x=np.nan, group=None)).complete(0)
    assert filled.dtypes.equals(truth.dtypes)
    assert np.polyfit(filled.y, filled.x, 1)[0] == pytest.approx(0.4, abs=0.03)
    assert (filled.group == "b")[filled.z > 1].mean() == pytest.approx(0.81, abs=0.08)


def test_two_gaps_in_a_row_are_drawn_jointly():
    training = with_gaps(linear(4000, 0), ["y"])
    imp = gi.impute(training, 2, 2, seed=1, predictors={"y": ["x"]})
    new = linear(3000, 4).assign(x=np.nan, y=np.nan)
    done = imp.transform(new, iterations=5)
    assert done.complete(0)[["x", "y"]].corr().x.y == pytest.approx(0.8**0.5, abs=0.03)
    assert done.plan.predictors["x"] == ["z", "y", "group"]


def test_rows_that_come_one_at_a_time_get_their_own_draws(imp):
    new = linear(60, 5).assign(y=np.nan)
    filled = pd.concat(imp.transform(new[at : at + 1]).complete(0) for at in range(60))
    assert (filled.y - 1 - 2 * filled.x).std() == pytest.approx(1, abs=0.35)


def test_it_repeats_whatever_was_transformed_before():
    training, new = linear(300, 0), with_gaps(linear(50, 6), ["x"])
    fresh, used = (gi.impute(training, 2, 1, seed=3) for _ in range(2))
    used.transform(with_gaps(new, ["z", "group"]))
    pd.testing.assert_frame_equal(fresh.transform(new).long(), used.transform(new).long())
    assert not fresh.transform(new, seed=9).long().equals(fresh.transform(new).long())


def test_rules_hold_in_new_rows():
    def smokers(rows, seed):
        rng = np.random.default_rng(seed)
        age, ever = rng.integers(18, 80, rows).astype(float), rng.choice(["no", "yes"], rows)
        began = np.where(ever == "yes", rng.integers(10, age + 1), np.nan)
        return pd.DataFrame({"age": age, "ever": ever, "began": began, "years": age - began})

    rules = {
        "ask_if": {"began": "ever == 'yes'"},
        "bounds": {"began": (10, "age")},
        "derived": {"years": "age - began"},
        "missing_codes": {"age": [999]},
    }
    imp = gi.impute(with_gaps(smokers(600, 0), ["began", "years"]), 3, 3, seed=0, **rules)
    new = smokers(400, 1).assign(years=np.nan)
    for seed, column in enumerate(["age", "ever", "began"]):
        new = with_gaps(new, [column], 0.4, seed)
    for copy in imp.transform(new.fillna({"age": 999})):
        assert copy.age.max() < 80 and copy.ever.notna().all()
        assert (copy.began.notna() == (copy.ever == "yes")).all()
        assert not (copy.began > copy.age).any()
        np.testing.assert_array_equal(copy.years, copy.age - copy.began)


def nested(rows, seed):
    """The likeliest state lies outside the likeliest zone, and the mean income outside its band."""
    rng = np.random.default_rng(seed)
    state = np.where(rng.random(rows) < 0.2, 0, rng.integers(0, 12, rows))
    income = rng.lognormal(3, 1, rows).round()
    zone = np.digitize(state, [1, 4])
    columns = {
        "north": zone == 2,
        "zone": zone,
        "state": state,
        "band": np.digitize(income, [25, 60]),
    }
    return pd.DataFrame(columns).astype("category").assign(income=income, z=rng.normal(size=rows))


@pytest.mark.parametrize("gaps", [[], ["z"], ["zone", "income"]])
@pytest.mark.parametrize("way", ["transform", "best guess", "typical draw"])
def test_lookups_hold_in_new_rows_whichever_columns_had_gaps(gaps, way):
    training = with_gaps(nested(2000, 0), gaps)
    new = training.dropna()[:400]
    new = new.mask(np.random.default_rng(1).random(new.shape) < 0.5)
    if way == "transform":
        filled = gi.impute(training, 1, 1, seed=0).transform(new).complete(0)
    else:
        imputer = gi.Imputer(2 if way == "typical draw" else None, 2, random_state=0)
        filled = imputer.set_output(transform="pandas").fit(training).transform(new)
    pd.testing.assert_frame_equal(filled.mask(new.isna()), new)
    assert (filled.zone == np.digitize(filled.state, [1, 4])).all()
    assert (filled.north == (filled.zone == 2)).all()
    assert (filled.band == np.digitize(filled.income, [24.5, 59.5])).all()


def test_a_lookup_between_complete_columns_changes_nothing_else(recwarn):
    training = with_gaps(nested(600, 0), ["z"])
    training["high"] = training.income + np.linspace(0, 0.9, 600) > 30.5
    training["income"] += np.linspace(0, 0.9, 600)
    imp, without = (gi.impute(training, 2, 1, seed=0, lookups=on) for on in (True, False))
    assert imp.plan.method.zone == imp.plan.method.high == "lookup"
    pd.testing.assert_frame_equal(imp.long(), without.long())
    assert imp.methods_paragraph == without.methods_paragraph
    assert imp.revealing(["zone"]) == ["zone"]
    imp.transform(training[:2].assign(income=[30.499, 30.501], high=[False, True], band=None))
    assert not recwarn


def test_one_row_is_matched_by_label_and_name(imp):
    row = {"group": pd.Categorical(["b"]), "y": [None], "z": [0.0], "x": [1]}
    new = pd.DataFrame(row, index=["only"])
    filled = imp.transform(new).complete(0)
    pd.testing.assert_frame_equal(filled.drop(columns="y"), new.drop(columns="y"))
    assert list(filled) == list(new) and abs(filled.y["only"] - 3) < 5


def test_a_dtype_too_narrow_for_the_draws_gives_way(imp):
    new = linear(40, 7).assign(
        group=pd.Categorical(["b", None] * 20), y=pd.array([1, None] * 20, "Int64")
    )
    filled = imp.transform(new).complete(0)
    assert set(filled.group) == {"a", "b"} and (filled.group[::2] == "b").all()
    assert (filled.y[1::2] % 1 != 0).all() and (filled.y[::2] == 1).all()


@pytest.mark.parametrize("empty", [None, np.nan, pd.NA])
def test_an_empty_row_comes_back_in_the_training_dtypes(empty):
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 30, 80)
    training = pd.DataFrame(
        {
            "count": counts,
            "flag": rng.random(80) < 0.5,
            "text": rng.choice(["u", "v", "w"], 80),
            "day": pd.Timestamp("2020-01-01", tz="Europe/Oslo") + pd.to_timedelta(counts, "D"),
            "arrow": pd.array(rng.integers(0, 9, 80), "int32[pyarrow]"),
        }
    )
    new = pd.DataFrame({name: [empty] for name in training})
    filled = gi.impute(training, 1, 1, seed=0).transform(new).complete(0)
    assert filled.dtypes.equals(training.dtypes)
    assert all(filled[name][0] in training[name].tolist() for name in training)


def test_an_unseen_level_is_named(imp):
    new = pd.DataFrame({"x": 0.0, "z": 0.0, "y": np.nan, "group": ["c", None, "a"]})
    with pytest.raises(gi.InputError, match=r"'group' has the levels 'c'"):
        imp.transform(new)
    with pytest.warns(gi.ImputationWarning, match="'c'"):
        filled = imp.transform(new, unseen="keep").complete(0)
    assert filled.group[0] == "c" and filled.notna().all().all()


@pytest.mark.parametrize("count", [10, 64])
def test_a_known_group_keeps_its_effect_and_a_new_one_gets_none_in_particular(count):
    rng = np.random.default_rng(0)
    school, effects = np.arange(1800) % count, 3 * rng.normal(size=count)
    training = pd.DataFrame({"school": school, "y": effects[school] + rng.normal(size=1800)})
    imp = gi.impute(with_gaps(training, ["y"]), 2, 3, seed=0, groups="school", methods="normal")
    known = imp.transform(training.assign(y=np.nan)[::-1]).complete(0)
    assert (known.y - effects[known.school]).std() < 1.4
    others = -1 - np.arange(1800) // 6
    new = imp.transform(training.assign(y=np.nan, school=others)).complete(0)
    assert (new.school == others).all() and new.y.std() == pytest.approx(training.y.std(), rel=0.2)
    assert new.groupby("school").y.std().mean() < 1.4


def test_new_rows_can_be_analysed(imp):
    new = with_gaps(linear(100, 8), ["y", "group"]).astype({"group": object})
    new.loc[0, "group"] = "c"
    with pytest.warns(gi.ImputationWarning):
        done = imp.transform(new, unseen="keep")
    long = done.long(include=False)
    assert done.mean("y").table.estimate.iloc[0] == pytest.approx(long.y.mean())
    shares = long.group.value_counts(normalize=True).sort_index()
    np.testing.assert_allclose(done.mean("group").table.estimate, shares)


def test_other_columns_are_refused(imp):
    with pytest.raises(gi.InputError, match="lack the columns 'z'"):
        imp.transform(linear(5, 0).drop(columns="z"))
    with pytest.raises(gi.InputError, match="no columns 'extra'"):
        imp.transform(linear(5, 0).assign(extra=1))
