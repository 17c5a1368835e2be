import numpy as np
import pandas as pd
import pytest

import gpuimpute as gi
from bench.rules import NHANES_COLUMNS, NHANES_RULES

pytestmark = pytest.mark.filterwarnings("error::gpuimpute.errors.ImputationWarning")

RULES = {
    "ask_if": {
        "smoked": "age >= 18",
        "now": "smoked == 'yes'",
        "packs": "now == 'yes'",
        "started": "smoked == 'yes'",
        "diet": "bmi > 27 or age < 12",
        "carer": "(age < 25 or age > 60) and sex == 'f'",
    },
    "otherwise": {"now": "never"},
    "derived": {"bmi": "wgt / (hgt / 100) ** 2", "size": "'big' if bmi > 25 else 'small'"},
    "bounds": {"started": (6, "age"), "wgt": (40, None), "status": "status != 'wed' or age >= 16"},
    "not_asked": "impute",
}


def population(seed, rows=400):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": rng.integers(2, 80, rows).astype(float)})
    frame["sex"] = rng.choice(["f", "m"], rows)
    frame["hgt"], frame["wgt"] = rng.normal(170, 9, rows), rng.uniform(40, 110, rows)
    frame["bmi"] = frame.wgt / (frame.hgt / 100) ** 2
    frame["size"] = np.where(frame.bmi > 25, "big", "small")
    frame["smoked"] = pd.Series(rng.choice(["no", "yes"], rows)).where(frame.age >= 18)
    frame["now"] = pd.Series(rng.choice(["no", "yes"], rows)).where(frame.smoked == "yes")
    frame["packs"] = pd.Series(rng.gamma(2, 1, rows)).where(frame.now == "yes")
    frame["started"] = (6 + rng.random(rows) * (frame.age - 6)).where(frame.smoked == "yes")
    frame["diet"] = pd.Series(rng.normal(size=rows)).where(frame.eval("bmi > 27 or age < 12"))
    carers = frame.eval(RULES["ask_if"]["carer"])
    frame["carer"] = pd.Series(rng.choice(["a", "b", "c"], rows)).where(carers)
    frame["status"] = np.where((frame.age >= 16) & (rng.random(rows) < 0.6), "wed", "single")
    frame = frame.mask(rng.random(frame.shape) < rng.uniform(0.1, 0.4))
    frame.loc[frame.wgt.isna() | frame.hgt.isna(), ["bmi", "size"]] = np.nan
    return frame


@pytest.mark.parametrize("method", ["pmm", "normal"])
@pytest.mark.parametrize("seed", range(3))
def test_no_copy_has_an_impossible_record(seed, method, device):
    frame = population(seed)
    imp = gi.impute(frame, 4, seed + 1, seed, device, methods=method, **RULES)
    for copy in imp:
        pd.testing.assert_frame_equal(copy.where(frame.notna()), frame)
        for name in ("smoked", "packs", "started", "diet", "carer"):
            assert copy[name].notna().equals(copy.eval(RULES["ask_if"][name])), name
        assert copy.now.isin(["no", "yes"]).equals(copy.smoked == "yes")
        assert (copy.now == "never").equals(copy.smoked == "no")
        np.testing.assert_allclose(copy.bmi, copy.wgt / (copy.hgt / 100) ** 2)
        assert (copy["size"] == "big").equals(copy.bmi > 25)
        assert not copy.eval("started < 6 or started > age or wgt < 40").any()
        assert not copy.eval("status == 'wed' and age < 16").any()
    predictors = imp.plan.predictors
    assert not {"now", "packs", "started"} & set(predictors.smoked)
    assert not {"bmi", "size", "diet"} & set(predictors.wgt) and "packs" in predictors.wgt


def test_bounds_truncate_and_do_not_clip():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": np.r_[rng.normal(size=20_000), [np.nan] * 4000]})
    with pytest.warns(gi.ImputationWarning, match="'y' breaks bounds"):
        imp = gi.impute(frame, m=1, iterations=1, seed=0, methods="normal", bounds={"y": (1, 2)})
    drawn = imp.complete(0).y[20_000:]
    assert drawn.is_unique and drawn.between(1, 2, inclusive="neither").all()
    assert drawn.mean() == pytest.approx(1.383, abs=4 * 0.27 / 4000**0.5 + 0.004)


def test_bounds_with_no_donor_get_a_normal_draw_and_say_so():
    frame = pd.DataFrame({"least": np.r_[np.zeros(50), 70, 80], "y": [*range(1, 51), None, None]})
    imp = gi.impute(frame, m=3, iterations=1, seed=0, bounds={"y": ("least", None)})
    assert all((copy.y >= copy.least).all() and (copy.y % 1 == 0).all() for copy in imp)
    assert "no donor" in imp.plan.why.y


@pytest.mark.parametrize(
    ("bounds", "allowed"), [(["lo", "top"], {"lo", "top"}), (("mid", "hi"), {"mid", "hi"})]
)
def test_allowed_levels(bounds, allowed):
    levels = ["lo", "mid", "hi", "top"]
    frame = pd.DataFrame({"y": pd.Categorical(levels * 20 + [None] * 80, levels, ordered=True)})
    with pytest.warns(gi.ImputationWarning, match="breaks bounds in 40 rows"):
        imp = gi.impute(frame, m=2, iterations=1, seed=0, bounds={"y": bounds})
    assert set(imp.complete(1).y[80:]) == allowed


def test_observed_values_that_break_a_rule_are_kept_reported_and_not_learnt_from():
    frame = pd.DataFrame(
        {"sex": ["f"] * 30 + ["m"] * 30, "births": [1, 2, 3, None, None] * 6 + [None] * 30}
    )
    frame.loc[40, "births"] = 99
    with pytest.warns(gi.ImputationWarning, match=r"'births' breaks ask_if in 1 rows \(index 40\)"):
        imp = gi.impute(frame, m=20, iterations=1, seed=0, ask_if={"births": "sex == 'f'"})
    for copy in imp:
        assert copy.births[40] == 99 and copy.births.count() == 31 and copy.births[:30].max() == 3
    assert "break ask_if" in imp.plan.why.births
    assert tuple(imp.plan.loc["births", ["missing", "imputed", "not_asked"]]) == (41, 12, 29)


def test_rules_that_no_draw_can_meet_are_reported():
    frame = pd.DataFrame({"gate": ["a", "b"] * 10 + [None], "x": 0.0, "y": 0.0, "d": 1.0})
    frame.loc[:19, "x"] = frame.x[:20].where(frame.gate[:20] == "a")
    frame.loc[:19, "y"] = frame.y[:20].where(frame.gate[:20] == "b")
    frame.loc[20, "d"] = np.nan
    options = {"ask_if": {"x": "gate == 'a'", "y": "gate == 'b'"}}
    options["derived"] = {"d": "log(-1 - (gate == 'a'))"}
    with pytest.warns(gi.ImputationWarning, match="(?s)no draw could meet.*'d'.*no valid value"):
        gi.impute(frame, m=2, iterations=1, seed=0, **options)


def test_an_empty_column_can_be_derived():
    frame = population(0)[["age", "wgt"]].assign(
        total=np.nan, band=None, old=pd.array([None] * 400, "boolean")
    )
    derived = {"total": "age + wgt", "band": "'old' if old else 'young'", "old": "age > 50"}
    copy = gi.impute(frame, m=1, iterations=1, derived=derived).complete(0)
    assert copy.total.equals(copy.age + copy.wgt)
    assert (copy.old == (copy.age > 50)).all() and (copy.band == "old").equals(copy.age > 50)


def test_a_follow_ups_mean_is_unbiased_when_its_gate_is_missing_too():
    rng, rows = np.random.default_rng(0), 20_000
    x = rng.normal(size=rows)
    gate = x + rng.logistic(size=rows) > 0
    full = pd.DataFrame(
        {"x": x, "gate": gate * 1.0, "y": np.where(gate, x + rng.normal(size=rows), np.nan)}
    )
    frame = full.copy()
    frame.loc[x + rng.logistic(size=rows) > 0.5, ["gate", "y"]] = np.nan
    imp = gi.impute(frame, m=10, iterations=4, seed=0, ask_if={"y": "gate == 1"})
    means = pd.DataFrame([copy[["gate", "y"]].mean() for copy in imp])
    assert ((means.mean() - full.mean()[1:]).abs() < 4 * means.std()).all()
    assert full.y.mean() - frame.y.mean() > 10 * means.y.std()


def test_nhanes_has_no_impossible_record(survey):
    frame = survey("nhanes_raw")[NHANES_COLUMNS]
    ask_if, bounds = NHANES_RULES["ask_if"], NHANES_RULES["bounds"]
    with pytest.warns(gi.ImputationWarning):
        imp = gi.impute(frame, 2, 2, 0, **NHANES_RULES)
    for copy in imp:
        for name, rule in ask_if.items():
            assert copy[name].notna().equals(copy.eval(rule)), name
        for name in bounds:
            assert not (copy[name] > copy.Age)[frame[name].isna()].any()
        assert (copy.groupby("HHIncome").HHIncomeMid.nunique() == 1).all()


@pytest.mark.parametrize(
    ("formula", "labels"),
    [
        ("'light' if wgt < 60 else 'mid' if wgt < 90 else 'heavy'", ["light", "mid", "heavy"]),
        ("1 if wgt < 60 else 2 if wgt < 90 else 3", [1, 2, 3]),
        ("wgt >= 60", [0, 1, 1]),
    ],
)
def test_an_observed_band_keeps_its_missing_source_within_it(formula, labels, device):
    def band(wgt):
        return np.array(labels)[np.searchsorted([60, 90], wgt, side="right")]

    wgt = np.random.default_rng(0).uniform(40, 110, 300)
    frame = pd.DataFrame({"wgt": wgt, "band": band(wgt)})
    frame.loc[:99, "wgt"] = frame.loc[80:119, "band"] = np.nan
    imp = gi.impute(frame, 3, 2, 0, device, derived={"band": formula}, not_asked="impute")
    assert all((copy.band == band(copy.wgt)).all() for copy in imp)


def test_observed_values_that_a_formula_does_not_give_are_reported():
    frame = population(0)[["wgt", "hgt", "bmi", "size"]].round({"bmi": 0})
    gi.make_plan(
        frame, derived=RULES["derived"] | {"size": "'big' if wgt / hgt**2 > 0.0025 else 'small'"}
    )
    with pytest.warns(gi.ImputationWarning, match="'bmi' breaks derived"):
        gi.make_plan(frame, derived={"bmi": "wgt / hgt ** 2"})
    with pytest.warns(gi.ImputationWarning, match="'size' breaks derived"):
        gi.make_plan(frame, derived={"size": "'big' if bmi > 30 else 'small'"})


def test_a_constant_equals_the_float32_that_it_was_stored_as():
    frame = pd.DataFrame({"dose": np.float32([0.1, 0.3, 0.7, 0.9] * 5), "y": np.nan})
    frame.loc[[2, 3, 6], "y"] = [1, 2, 3]
    plan = gi.make_plan(frame, ask_if={"y": "dose >= 0.7"}, bounds={"dose": (0.1, 0.9)})
    assert plan.not_asked.y == 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"otherwise": {"now": "No"}}, "Unknown level 'No' .* Did you mean 'no'"),
        ({"derived": {"size": "'Big' if bmi > 25 else 'small'"}}, "Did you mean 'big'"),
        ({"derived": {"new": "age + 1"}}, "add an empty one"),
        ({"derived": {"empty": "'a' if age > 9 else 'b'"}}, "float64 of 'empty' .*astype"),
        ({"methods": {"bmi": "normal"}}, "'bmi', which is derived"),
        ({"predictors": {"bmi": ["age"]}}, "'bmi', which is derived"),
        ({"predictors": {"wgt": "age + hgt"}}, r"Write \['age', 'hgt'\]"),
        ({"predictors": {"whole": ["agee"]}}, "Did you mean 'age'"),
        ({"bounds": {"wgt": ("wgt", None)}}, "by itself"),
        ({"bounds": {"wgt": (pd.Series([1, 2]), None)}}, "not a Series"),
        ({"ask_if": {"whole": "age >= 0"}, "otherwise": {"whole": 0.5}}, "integers cannot hold"),
        ({"targets": [["age"]]}, "Unknown column"),
        ({"lookups": "no"}, "True or False"),
        ({"missing_codes": {"now": "Yes "}}, "Did you mean 'yes'"),
    ],
)
@pytest.mark.filterwarnings("ignore::gpuimpute.errors.ImputationWarning")
def test_a_rule_that_would_be_misread_or_ignored_is_refused(options, message):
    frame = population(0).assign(empty=np.nan, whole=np.arange(400) % 9)
    with pytest.raises(gi.InputError, match=message):
        gi.make_plan(frame, **RULES | options)


def test_later_changes_to_the_options_do_not_reach_the_result():
    frame, bounds = population(0)[["age", "wgt"]], {"wgt": (40, None)}
    imp = gi.impute(frame, 1, 1, 0, bounds=bounds)
    bounds.clear()
    assert imp.options.bounds == {"wgt": (40, None)}


@pytest.mark.parametrize(("bounds", "edge"), [((60, None), 60), ((None, 40), 40)])
def test_a_gap_predicted_far_beyond_a_bound_lands_next_to_it(bounds, edge, device):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, 8000)
    frame = pd.DataFrame({"x": x, "y": x + rng.standard_normal(8000)})
    frame.loc[:199, "x"], frame.loc[:199, "y"] = 100 - edge, np.nan
    with pytest.warns(gi.ImputationWarning):  # of the answers that break the bound
        imp = gi.impute(frame, 3, 1, 0, device, bounds={"y": bounds}, not_asked="impute")
    distances = np.array([(copy.y[:200] - edge).abs() for copy in imp])
    assert distances.mean() < 2 and distances.max() < 10  # any eligible donor would be 20 away


@pytest.mark.parametrize(("bounds", "predicted"), [((4, None), 1), ((None, 4), 7)])
def test_a_bound_that_many_answers_share_is_itself_next_to_the_gap(bounds, predicted):
    rng = np.random.default_rng(0)
    y = np.r_[[predicted] * 200, rng.integers(1, 8, 8000)]
    frame = pd.DataFrame({"x": y + 0.1 * rng.standard_normal(8200), "y": y.astype(float)})
    frame.loc[:199, "y"] = np.nan
    with pytest.warns(gi.ImputationWarning):
        imp = gi.impute(frame, 3, 1, 0, bounds={"y": bounds}, not_asked="impute", lookups=False)
    assert all((copy.y[:200] == 4).all() for copy in imp)
