import numpy as np
import pandas as pd
import pytest
import torch

import gpuimpute as gi
from gpuimpute.diagnostics.convergence import effective_size


@pytest.mark.parametrize("memory", [0.0, 0.5, 0.9])
def test_effective_size_of_an_autoregression(memory):
    traces = torch.randn(600, 20, 5, 2, generator=torch.Generator().manual_seed(0)).double()
    for sweep in range(1, len(traces)):
        traces[sweep] += memory * traces[sweep - 1]
    expected = 400 * 20 * (1 - memory) / (1 + memory)
    assert float(effective_size(traces).mean()) == pytest.approx(expected, rel=0.12)


def test_stuck_chains_count_once_each_and_shifted_runs_apart():
    noise = torch.randn(30, 10, 1, 1, generator=torch.Generator().manual_seed(0)).double()
    assert effective_size(noise + 100 * torch.arange(10)[:, None, None]) < 10
    assert effective_size(noise + 100 * (torch.arange(10) > 4)[:, None, None], variants=2) > 50


def test_a_chain_stopped_early_is_caught(no_partners):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=1500)
    frame = pd.DataFrame({name: shared + 0.1 * rng.normal(size=1500) for name in "ab"})
    frame[:900] = np.nan  # these rows can only drift, slowly
    frame["c"] = np.where(rng.random(1500) < 0.2, np.nan, rng.normal(size=1500))
    frame["x"] = shared + 0.3 * rng.normal(size=1500)
    run = {"m": 10, "seed": 0, "methods": "normal", "not_asked": "impute"}
    early = gi.impute(frame, iterations=9, **run)
    assert early.convergence.ess["a"] < early.convergence.ess["c"] / 2
    assert {"a", "b"} <= set(early.attention.query("level == 'fix'").column)
    assert "had not converged" in early.methods_paragraph
    assert "stopped after 2 sweeps" in gi.impute(frame, iterations=2, **run).attention.finding[0]
    assert gi.impute(frame, iterations=150, **run).attention.query("level == 'fix'").empty


def test_trace_plots_show_the_traces():
    imp = gi.impute(gi.datasets.tiny().frame, m=3, iterations=6, seed=0)
    name = imp.convergence.index[2]
    mean, sd = imp.plot_traces(name).axes
    expected = imp.traces.xs((1, name), level=("chain", "column"))
    np.testing.assert_allclose(mean.lines[1].get_ydata(), expected["mean"])
    np.testing.assert_allclose(sd.lines[1].get_ydata(), expected["sd"])
    assert f"{imp.convergence.rhat_sd[name]:.2f}" in sd.get_title("left")
    with pytest.raises(gi.InputError, match="No value of 'age'"):
        imp.plot_traces("age")
