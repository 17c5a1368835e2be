import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, logit

import gpuimpute as gi
from gpuimpute.methods.filling import moved_up
from gpuimpute.models.newton import find_mode
from gpuimpute.models.posterior import Batch, Posterior
from gpuimpute.models.scaled_ordinal import ScaledOrdinal
from gpuimpute.planning.spread import spread_z
from gpuimpute_kernels.block import Block

CUTS = np.array([-2.5, -1.0, 0.0, 2.0])


def answers(location, scale, rng):
    return np.searchsorted(CUTS, location + scale * rng.logistic(size=len(location)))


def survey(widening, rows=4000, seed=0):
    """Answers spread out with x, and so do the gaps."""
    rng = np.random.default_rng(seed)
    x, z = rng.standard_normal((2, rows))
    y = pd.Categorical(answers(0.5 * x + z, np.exp(widening * x), rng), ordered=True)
    whole = pd.DataFrame({"x": x, "z": z, "y": y})
    return whole, whole.assign(y=whole.y.mask(rng.random(rows) < expit(x - 0.5)))


def test_the_curvature_has_the_expectation_of_the_second_derivative(device):
    """Each row appears with every answer, weighted by its probability."""
    family, generator = ScaledOrdinal(4), torch.Generator().manual_seed(0)
    design = torch.randn(30, 3, generator=generator, dtype=torch.float64).to(device)
    theta = design.new_tensor([[0.4, -0.7, 0.2, 0.5, -0.3, 0.6, -1.0, 0.2, 0.9]])
    shares = family.probabilities(theta[:, :6].view(1, 2, 3) @ design.T, theta[:, 6:])
    outcome = torch.arange(4, device=device).repeat_interleave(30)[None].double()
    batch = Batch(Block(design.repeat(4, 1), 3), outcome, shares.flatten(1))
    precision = design.new_tensor([[0.1, 0.2, 0.3], [4, 5, 6]])
    columns = torch.arange(3, device=device)
    posterior = Posterior(family, lambda: [batch], 3, columns, precision, 0.3)
    nudges = 1e-5 * torch.eye(9).to(theta)
    ahead, behind = (posterior.evaluate(theta + way * nudges)[1] for way in (1, -1))
    torch.testing.assert_close(posterior.hessian(theta)[0], (behind - ahead) / 2e-5)


def test_the_fit_is_that_of_a_general_optimiser():
    from scipy.optimize import minimize

    rng = np.random.default_rng(1)
    x = rng.standard_normal((600, 2))
    y, rows = answers(x @ [0.5, 1], np.exp(0.4 * x[:, 0]), rng), np.arange(600)

    def loss(theta):
        scale = np.exp(2 * np.tanh(x @ theta[2:4] / 2))
        below = expit((np.r_[-np.inf, theta[4:], np.inf][:, None] - x @ theta[:2]) / scale)
        return -np.log(below[y + 1, rows] - below[y, rows]).sum()

    start, outcome = np.r_[np.zeros(4), CUTS], torch.tensor(y[None], dtype=torch.float64)
    batch = Batch(Block(torch.from_numpy(x), 2), outcome, torch.ones_like(outcome))
    posterior = Posterior(ScaledOrdinal(5), lambda: [batch], 2, torch.arange(2), outcome[0, :2] * 0)
    found = find_mode(posterior, torch.from_numpy(start[None]), tolerance=1e-10)
    np.testing.assert_allclose(found.theta[0], minimize(loss, start).x, atol=1e-4)


def test_the_score_is_standard_normal_under_proportional_odds():
    rng, scores = np.random.default_rng(0), []
    for _ in range(150):
        x = rng.standard_normal((2, 400))
        scores += list(spread_z(answers(2 * x[0] + 1, 1, rng), x, x[0]))
    assert np.mean(np.square(scores)) == pytest.approx(1, abs=4 * np.sqrt(2 / len(scores)))


def test_the_outer_levels_keep_their_share_where_answers_spread_out(device):
    whole, frame = survey(0.6, 12_000)
    chosen = frame.y.isna() & (frame.x > 0.5)
    truth = (whole.y[chosen] == 0).mean()

    def error(screen):
        imp = gi.impute(frame, 20, 1, 0, device, screen=screen)
        shares = np.array([(copy.y[chosen] == 0).mean() for copy in imp])
        return (shares.mean() - truth) / shares.std(ddof=1)

    assert abs(error(True)) < 3 and error(False) < -6


def test_the_plan_and_the_paragraph_name_the_spread():
    imp = gi.impute(survey(0.6)[1], 2, 1, 0)
    assert imp.plan.method["y"] == "ordinal"
    assert "its spread varies with x" in imp.plan.why["y"]
    assert "location-scale ordinal regression for y" in imp.methods_paragraph


@pytest.mark.parametrize(
    ("widening", "options"),
    [
        (0, {}),
        (0.6, {"screen": False}),
        (0.6, {"methods": "pmm"}),
        (0.6, {"methods": "multinomial"}),
        (0.6, {"exclude": {"y": "x"}}),
    ],
)
def test_other_models_keep_one_spread(widening, options):
    assert "varies with x" not in gi.make_plan(survey(widening)[1], **options).why["y"]


def test_a_columns_own_gate_is_no_part_of_its_scale():
    for seed in range(3):
        rng = np.random.default_rng(seed)
        x, asked = rng.standard_normal(4000), rng.random(4000) < 0.6
        y = pd.qcut(pd.Series(2 * x + rng.logistic(size=4000)), 11, labels=range(11))
        frame = pd.DataFrame(
            {"x": x, "gate": asked, "y": y.where(asked & (rng.random(4000) < 0.6))}
        )
        plan = gi.make_plan(frame, ask_if={"y": "gate"})
        assert "gate" not in plan.why["y"].partition("spread")[2]


def test_saved_runs_and_far_out_new_rows_keep_the_scale(tmp_path, device):
    frame = survey(0.6)[1]
    frame["x"] = frame.x.mask(frame.index % 7 == 0)
    imp = gi.impute(frame, 10, 3, 0, device)
    imp.save(tmp_path / "run.gpuimpute")
    loaded = gi.load(tmp_path / "run.gpuimpute", device=device)
    pd.testing.assert_frame_equal(loaded.resume(2).long(), imp.resume(2).long())
    new = frame[frame.y.isna()][:300].assign(x=np.repeat([-2, 2, 1e12], 100), z=0.0)
    drawn = np.array([copy.y.cat.codes for copy in loaded.transform(new)])
    narrow, wide, far = np.split(drawn, 3, axis=1)
    assert narrow.std() < 0.7 < 1.2 < wide.std() and (far >= 0).all()


def test_a_shift_moves_every_cumulative_logit_alike():
    shares = torch.rand(3, 5, 7, generator=torch.Generator().manual_seed(0)).softmax(1)
    log_odds = torch.tensor([[-0.7], [2.0], [1e9]], dtype=torch.float64)
    expected = expit(logit(shares.cumsum(1)[:, :-1].numpy()) - log_odds[..., None].numpy())
    moved = moved_up(shares, log_odds).cumsum(1)
    np.testing.assert_allclose(moved[:, :-1], expected, atol=1e-6)
    np.testing.assert_allclose(moved[:, -1], 1, atol=1e-6)
