import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpuimpute as gi
from gpuimpute.analysis.copies import Column
from gpuimpute.analysis.formula import has_group_terms, parse_formula
from gpuimpute.analysis.terms import Terms


def terms_of(text, frame):
    formula = parse_formula(text, frame.columns)
    return Terms.learn(formula, {name: Column.of(frame[name]) for name in formula.columns})[0]


@pytest.mark.parametrize(
    "text",
    [
        "x * g * h",
        "0 + g:h + x:g",
        "g:h",
        "g / x + C(school)",
        "bs(x, df=5) + poly(z, 2):h + center(z):scale(x)",
        "cr(x, df=3) + I(z > 3) + np.log(z)",
        "C(g, contr.treatment(base='c')) + C(h, contr.sum) * x",
        "C(h, levels=['v', 'u']) + C(rank, Treatment('mid'))",
    ],
)
def test_designs_equal_formulaics(simulated, text):
    frame = simulated.copies[0]
    expected = formulaic.model_matrix(text, frame)
    terms = terms_of(text, frame)
    assert terms.names == list(expected.columns)
    assert_allclose(terms.matrix(frame), expected.to_numpy(float), atol=1e-12)
    assert_allclose(terms.matrix(frame[5:6]), expected.to_numpy(float)[5:6], atol=1e-12)


def test_knots_and_centres_are_the_same_in_every_copy(simulated):
    text = "bs(x, df=4) + center(z)"
    terms = terms_of(text, simulated.copies[0])
    expected = [np.linalg.lstsq(terms.matrix(copy), copy.y)[0] for copy in simulated.copies]
    assert_allclose(simulated.fit(f"y ~ {text}").estimates, expected, atol=1e-9)


ODD = ["a b", 7, "class", "C", "Solar.R", "é`'\"(", "1/0", "<script>$x$", "a|b ~ {c}", "\x1b[2J"]


@pytest.mark.parametrize("name", ODD)
def test_odd_names_and_levels_stay_text(simulated, stored, name):
    copy = simulated.copies[0]
    frame = pd.DataFrame({name: copy.z, "y": copy.y, "h": copy.h.map({"u": "!", "v": f"{name}"})})
    quoted = "`" + str(name).replace("`", "``") + "`"
    pooled = stored(frame).fit(f"y ~ {quoted} + log({quoted}) + C(h)")
    plain = stored(copy).fit("y ~ z + log(z) + h")
    assert_allclose(pooled.table.p_value[1:], plain.table.p_value[1:], rtol=1e-8)
    assert pooled.terms[1] == str(name)
    assert pooled.test(str(name)).df1 == 1
    assert "<script>" not in pooled._repr_html_() and "\x1b" not in repr(pooled)


def test_dot_and_bare_names():
    formula = parse_formula("y ~ . - w + log(Solar.R) + C(C)", ["y", "w", "Solar.R", "C"])
    labels = [term[0].label for term in formula.terms]
    assert labels == ["Solar.R", "C", "log(Solar.R)", "C(C)"]


def test_new_rows_with_an_unseen_level(simulated):
    frame = simulated.copies[0]
    terms = terms_of("C(h) + C(school)", frame)
    for column, value in (("h", "new"), ("school", 99)):
        with pytest.raises(gi.InputError, match=str(value)):
            terms.matrix(frame[:2].assign(**{column: value}))


def test_group_terms_are_recognised():
    assert has_group_terms("y ~ x + (1 + log(x) | state)")
    assert not has_group_terms("y ~ I((x > 1) | (z > 1)) + `a|b` + {x | z}")
