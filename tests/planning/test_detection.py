import warnings

import numpy as np
import pandas as pd
import pytest

import gpuimpute as gi
from bench.rules import steep_non_response

NHANES_RULES = {
    "Education": "Age >= 20",
    "MaritalStatus": "Age >= 20",
    "Smoke100": "Age >= 20",
    "SmokeNow": "Smoke100 == 'Yes'",
    "SmokeAge": "Smoke100 == 'Yes'",
    "Diabetes": "Age >= 1",
    "BMI": "Age >= 2",
    "HealthGen": "Age >= 12",
    "Depressed": "Age >= 18",
    "nPregnancies": "Gender == 'female' and Age >= 20",
    "Marijuana": "Age >= 18 and Age <= 59",
    "RegularMarij": "Marijuana == 'Yes'",
    "AgeFirstMarij": "Marijuana == 'Yes'",
    "AgeRegMarij": "RegularMarij == 'Yes'",
    "Race3": "SurveyYr == '2011_12'",
    "Testosterone": "SurveyYr == '2011_12' and Age >= 6",
}


def detected(frame, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gi.ImputationWarning)
        return gi.make_plan(frame, **options).attrs["rules"]["ask_if"]


def questionnaire(seed=0, rows=2000):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(0, 80, rows),
            "sex": rng.choice(["f", "m"], rows),
            "the wave": rng.integers(1, 5, rows),
            "smoked": rng.choice(["no", "yes"], rows),
            **{name: rng.normal(size=rows) for name in ("births", "packs", "module", "tar")},
        }
    )
    frame["smoked"] = frame.smoked.where(frame.age >= 18)
    frame["births"] = frame.births.where((frame.sex == "f") & frame.age.between(15, 49))
    frame["packs"] = frame.packs.where(frame.smoked == "yes")
    frame["module"] = frame.module.where(frame["the wave"] != 3)
    frame["tar"] = frame.tar.where(frame.smoked != "no")
    return frame.mask(rng.random(frame.shape) < [0, 0, 0, 0.1, 0.1, 0.1, 0.1, 0.1])


def test_planted_rules_are_found_and_can_be_pasted():
    frame = questionnaire()
    with pytest.warns(
        gi.ImputationWarning, match="(?s)'packs': smoked == 'yes'.*not_asked"
    ) as told:
        imp = gi.impute(frame, m=2, iterations=2, seed=0)
    assert len(told) == 1 and told[0].filename == __file__
    assert imp.rules["ask_if"] == {
        "smoked": "age >= 18",
        "births": "sex == 'f' and age <= 49 and age >= 15",
        "packs": "smoked == 'yes'",
        "module": "`the wave` != 3",
        "tar": "(smoked == 'yes' or not asked(smoked))",
    }
    pasted = gi.impute(frame, m=2, iterations=2, seed=0, not_asked="impute", **imp.rules)
    pd.testing.assert_frame_equal(pasted.long(), imp.long())


def test_detection_can_be_overridden():
    with pytest.warns(gi.ImputationWarning):
        imp = gi.impute(questionnaire(), m=1, iterations=1, ask_if={"module": True})
    assert imp.complete(0).module.notna().all()
    imp = gi.impute(questionnaire(), m=1, iterations=1, not_asked="impute")
    assert imp.complete(0).notna().all(axis=None)


@pytest.mark.parametrize("slope", [0, 1, 3, 6])
def test_no_rule_is_found_where_data_are_missing_at_random(slope):
    for seed in range(12):
        frame = steep_non_response(slope, [200, 2000, 20_000][seed % 3], seed)
        assert detected(frame) == {}, seed


@pytest.mark.parametrize(("rows", "seeds"), [(200, [15, 37, 45, 51, 54]), (2000, [2, 46, 53])])
def test_a_steep_fall_whose_last_answers_come_close_together_is_no_rule(rows, seeds):
    for seed in seeds:  # each of these stands out from its neighbours
        assert detected(steep_non_response(6, rows, seed)) == {}, seed


@pytest.mark.parametrize("rate", [0.3, 0.9, 1])
@pytest.mark.parametrize("decimals", [0, 6])
def test_response_that_stops_is_a_rule(rate, decimals):
    found = 0
    for rng in map(np.random.default_rng, range(20)):
        x = rng.normal(40, 12, 2000).round(decimals)
        y = np.where((x >= 45) & (rng.random(2000) < rate), rng.random(2000), np.nan)
        found += detected(pd.DataFrame({"x": x, "y": y})).get("y", "").startswith("x >= 45")
    assert found >= (19 if rate < 1 and decimals else 20)


def test_a_known_cut_off_holds_for_a_question_that_few_near_it_answer():
    rng = np.random.default_rng(0)
    age = rng.integers(0, 80, 1000)
    answers = (age >= 20) & (rng.random(1000) < 1 / (1 + np.exp((24 - age) / 2)))
    frame = pd.DataFrame({"age": age, "births": np.where(answers, rng.poisson(2, 1000), np.nan)})
    assert detected(frame) == {}
    frame["wage"] = np.where(age >= 20, rng.random(1000), np.nan)
    assert detected(frame) == {"births": "age >= 20", "wage": "age >= 20"}


def test_rare_levels_with_no_answer_by_chance_are_no_rule():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"job": pd.Categorical(rng.zipf(1.4, 2000) % 400)})
    frame["y"] = np.where(rng.random(2000) < 0.4, np.nan, rng.normal(size=2000))
    assert (frame.groupby("job").y.count() == 0).sum() > 30 and detected(frame) == {}


@pytest.mark.parametrize(("second_wave_from", "gate"), [(18, "age"), (20, "months")])
def test_a_gate_that_one_wave_lacks_makes_no_rule_against_that_wave(second_wave_from, gate):
    rng = np.random.default_rng(0)
    months, first = rng.integers(12 * 12, 40 * 12, 4000), rng.random(4000) < 0.5
    frame = pd.DataFrame({"age": months // 12, "months": np.where(first, months, np.nan)})
    asked = frame.age >= np.where(first, 20, second_wave_from)
    frame["drinks"] = pd.Series(rng.poisson(3, 4000)).where(asked)
    if gate == "months":  # years contradict nothing, and are too often missing to be the gate
        frame["age"] = frame.age.mask(first & (rng.random(4000) < 0.9))
    rule = detected(frame)["drinks"]
    assert rule == "age >= 18" if gate == "age" else "months >= 240" in rule


def test_those_who_were_not_asked_a_gate_do_not_contradict_its_rule():
    rng = np.random.default_rng(0)
    age = rng.integers(6, 80, 4000)
    works = (age >= 18) & (rng.random(4000) < 0.6)
    frame = pd.DataFrame({"age": age, "hours": np.where(works, rng.integers(5, 60, 4000), 0)})
    frame["works"] = pd.Series(np.where(works, "Yes", "No")).where(age >= 18)
    frame["commute"] = pd.Series(rng.gamma(3, 10, 4000)).where(works | (age < 18))
    assert detected(frame)["commute"] == "(works == 'Yes' or not asked(works))"


def test_nhanes_rules_are_found(survey):
    found = detected(survey("nhanes_raw"))
    assert {name: found[name] for name in NHANES_RULES} == NHANES_RULES
    assert found["DiabetesAge"].startswith("Diabetes == 'Yes'")
    assert not {"HHIncome", "Poverty", "HomeOwn", "Weight"} & set(found)


def nested(rows=1500):
    rng = np.random.default_rng(0)
    state, income = rng.integers(0, 12, rows), rng.lognormal(3, 0.6, rows).round()
    frame = pd.DataFrame(
        {
            "zone": pd.Categorical(state // 4),
            "state": pd.Categorical(state),
            "band": pd.cut(income, [0, 15, 30, np.inf], labels=["low", "mid", "high"]),
            "income": income,
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.25)


def test_lookups_hold_in_both_directions(device):
    imp = gi.impute(nested(), m=3, iterations=3, seed=0, device=device)
    assert list(imp.plan.method) == ["lookup", "multinomial", "lookup", "pmm"]
    for copy in imp:
        assert (copy.state.astype(int) // 4 == copy.zone.astype(int)).all()
        assert (pd.cut(copy.income, [0, 15, 30, np.inf], labels=False) == copy.band.cat.codes).all()


def test_chance_agreement_and_one_exception_make_no_lookup():
    assert "lookup" not in set(gi.make_plan(nested().head(20)).method)
    frame = nested()
    row = frame.dropna().query("zone == 0").index[0]
    frame.loc[row, "zone"] = 1
    assert gi.make_plan(frame).method.zone == "multinomial"


def test_a_child_answered_where_its_parent_was_not_asked_keeps_a_model():
    frame = nested().assign(wave=np.arange(1500) % 2)
    frame["state"] = frame.state.where(frame.wave == 1)
    with pytest.warns(gi.ImputationWarning, match="'state': wave == 1"):
        assert gi.impute(frame, m=1, iterations=1).complete(0).zone.notna().all()


def test_a_lookup_is_not_extended_to_those_who_were_not_asked():
    frame = questionnaire()[["age", "sex", "the wave"]]
    frame["band"] = pd.cut(frame.age, [19, 39, 59, 99], labels=["young", "mid", "old"])
    frame["half"] = (frame["the wave"] > 2).astype(float).where(frame.sex == "f")
    frame.loc[::7, ["band", "half"]] = np.nan
    with pytest.warns(gi.ImputationWarning, match="(?s)'band': age >= 20.*'half': sex == 'f'"):
        imp = gi.impute(frame, m=1, iterations=1, seed=0)
    copy = imp.complete(0)
    assert copy.band.notna().equals(copy.age >= 20) and copy.half.notna().equals(copy.sex == "f")
    pasted = gi.impute(frame, m=1, iterations=1, seed=0, not_asked="impute", **imp.rules)
    assert list(pasted.plan.method[3:]) == ["lookup", "lookup"]
    pd.testing.assert_frame_equal(pasted.complete(0), copy)


def test_a_lookup_of_a_follow_up_needs_no_rule_of_its_own():
    frame = nested()[["zone", "state"]].assign(wave=np.arange(1500) % 2)
    frame.loc[frame.wave == 0, ["zone", "state"]] = np.nan
    assert detected(frame) == {"state": "wave == 1"}


def test_a_follow_up_does_not_get_a_stricter_copy_of_its_gates_cut_off():
    frame = questionnaire()[["age", "smoked", "packs"]]
    youngest = frame.index[(frame.age == 18) & (frame.smoked == "yes")]
    frame.loc[frame.age == 18, "packs"] = np.nan
    frame = frame.drop(youngest[2:])
    assert detected(frame) == {"smoked": "age >= 18", "packs": "smoked == 'yes'"}
    frame.loc[frame.age < 30, "packs"] = np.nan
    assert "age >= 30" in detected(frame)["packs"]


@pytest.mark.parametrize(("step", "cut"), [("D", "2020-07-19"), ("h", "2020-01-09T07:59:59")])
def test_a_cut_off_in_time_is_written_as_a_date(step, cut):
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=600, freq=step)})
    frame["y"] = np.r_[[np.nan] * 200, np.random.default_rng(0).normal(size=400)]
    assert detected(frame) == {"y": f"day >= '{cut}'"}
    assert gi.make_plan(frame, ask_if={"y": f"day >= '{cut}'"}).not_asked.y == 200


def test_lookups_follow_strata_and_bounds_and_yield_to_an_exclusion():
    frame = nested().dropna(subset="state")
    for options in ({"design": gi.SurveyDesign(strata="state")}, {"bounds": {"zone": [0, 1, 2]}}):
        assert gi.make_plan(frame, **options).method.zone == "lookup"
    plan = gi.make_plan(frame, exclude={"zone": ["state"]})
    assert plan.method.zone == "multinomial" and "state" not in plan.predictors.zone


@pytest.mark.parametrize("name", ["overweight", "lose_weight", "cluster_headache", "birth_weight"])
def test_a_question_named_like_a_design_column_can_be_a_gate(name):
    rng = np.random.default_rng(0)
    gate = rng.integers(0, 60 if name == "birth_weight" else 2, 1000)
    frame = pd.DataFrame({name: gate, "y": np.where(gate < gate.mean(), rng.random(1000), np.nan)})
    assert name in detected(frame)["y"]


def test_undeclared_weights_are_no_gate():
    weight = np.r_[np.zeros(300), np.random.default_rng(0).uniform(1, 9, 700)]
    assert not detected(pd.DataFrame({"exam_weight": weight, "y": np.where(weight, 1, np.nan)}))
