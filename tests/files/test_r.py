"""R's mice reads the long output and pools it to our numbers, and we read what R's haven does."""

import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import gpuimpute as gi

FORMULA = "y ~ x + g"
READERS = {
    "csv": 'as.mids(read.csv(path, na.strings = "", stringsAsFactors = TRUE))',
    "dta": 'as.mids(as.data.frame(as_factor(read_dta(path))), .imp = "_imp", .id = "_id")',
    "sav": 'as.mids(as.data.frame(as_factor(read_sav(path))), .imp = "Imputation_", .id = "Row_")',
}
POOL = """
if (!requireNamespace("mice") || !requireNamespace("haven")) quit(status = 77)
suppressMessages({library(mice); library(haven)})
for (path in commandArgs(TRUE)) {
  imp <- switch(tools::file_ext(path), %s)
  pooled <- summary(pool(with(imp, lm(%s))))
  cat(sprintf("[%%s]\\n", toString(sprintf("%%.15g", unlist(pooled[c(2, 3, 5)])))))
}
"""
# From POOL with mice 3.15 on the file of `formula_filled`: estimates, then errors, then df.
R_POOLED = [
    0.00707616896207008,
    1.00017828680826,
    0.799676973813969,
    -0.0523441768616671,
    0.490764246946307,
    0.154579076127526,
    0.562771557775633,
    0.604338272394007,
    4.44821463460969,
    69.8687067833501,
    4.43689018319598,
    4.61629257858574,
]


def survey():
    row = np.arange(90)
    x, g = np.sin(row * 1.7), np.array(["a", "b", "c"])[row * row % 7 % 3]
    frame = pd.DataFrame({"y": x + (g == "b") + np.cos(row * row * 0.3), "x": x, "g": g})
    return frame.mask(np.stack([row % 5 == 1, row % 7 == 2, row % 9 == 3], axis=1))


def formula_filled():
    """An imputation whose copies follow a formula, and so do not depend on the sampler."""
    imp = gi.impute(survey(), m=4, iterations=1, seed=1)

    def complete(copy, columns=None):
        wave = pd.Series(np.sin(np.arange(90.0) * (copy + 1)))
        filled = survey().fillna({"y": wave, "x": wave**3, "g": "abca"[copy]})
        return filled if columns is None else filled[list(columns)]

    imp.complete = complete
    return imp


def numbers(pooled):
    table = pooled.table.loc[["Intercept", "x", "g[T.b]", "g[T.c]"]]
    return table[["estimate", "std_error", "df"]].to_numpy().T.ravel()


def test_the_written_file_pools_to_rs_stored_numbers(tmp_path):
    import statsmodels.formula.api as smf

    formula_filled().write(tmp_path / "long.csv")
    copies = pd.read_csv(tmp_path / "long.csv").query("`.imp` > 0").groupby(".imp")
    pooled = gi.pool([smf.ols(FORMULA, copy).fit() for _, copy in copies])
    np.testing.assert_allclose(numbers(pooled), R_POOLED, rtol=1e-9)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_as_mids_pools_to_our_numbers(tmp_path):
    imp = gi.impute(survey(), m=5, iterations=3, seed=1)
    paths = [tmp_path / f"long.{suffix}" for suffix in READERS]
    for path in paths:
        imp.write(path)
    formula_filled().write(stored := tmp_path / "stored.csv")
    readers = ", ".join(f"{suffix} = {call}" for suffix, call in READERS.items())
    (script := tmp_path / "pool.R").write_text(POOL % (readers, FORMULA))
    done = subprocess.run(["Rscript", script, *paths, stored], capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("needs R's mice and haven")
    assert done.returncode == 0, done.stderr
    *ours, of_stored = map(json.loads, done.stdout.splitlines())
    np.testing.assert_allclose(ours, [numbers(imp.fit(FORMULA))] * 3, rtol=1e-7)
    np.testing.assert_allclose(of_stored, R_POOLED, rtol=1e-9)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_a_sas_data_set(tmp_path):
    """Only SAS writes these, so the file is the example that comes with haven."""
    script = """path <- system.file("examples", "iris.sas7bdat", package = "haven"); cat(path)
    if (path != "") write.csv(haven::read_sas(path), commandArgs(TRUE), row.names = FALSE)"""
    command = ["Rscript", "-e", script.replace("\n", ";"), tmp_path / "iris.csv"]
    if not (path := subprocess.run(command, capture_output=True, text=True, check=True).stdout):
        pytest.skip("needs R's haven")
    expected = pd.read_csv(tmp_path / "iris.csv")
    pd.testing.assert_frame_equal(gi.read(path), expected, check_dtype=False)
    some = gi.read(path, columns=["Petal_Width"], missing_codes=[0.2])
    assert some.Petal_Width.isna().equals(expected.Petal_Width == 0.2) and some.shape[1] == 1
