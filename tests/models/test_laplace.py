from dataclasses import replace

import numpy as np
import pytest
import torch

from gpuimpute.models import families, laplace
from gpuimpute.models.lanczos import inverse_root_times
from gpuimpute.models.newton import factorise, find_mode
from gpuimpute.models.posterior import Batch, Posterior
from gpuimpute.models.pseudo_rows import pseudo_rows
from gpuimpute_kernels.block import Block


def regression(family, designs, outcome, weights=None, precision=0.16):
    weights = torch.ones_like(outcome) if weights is None else weights
    batch = Batch(Block.from_copies(designs), outcome[None], weights[None])
    columns = torch.arange(designs.shape[2], device=designs.device)
    prior = torch.full(columns.shape, precision, dtype=torch.float64, device=designs.device)
    return Posterior(family, lambda: [batch], len(columns), columns, prior, rows=len(outcome))


def visited(posterior, chains, visits, device):
    generator = torch.Generator(device).manual_seed(0)
    state = laplace.first_fit(posterior, posterior.precision[None] * 0, chains)
    for _ in range(visits):
        state = laplace.draw_next(posterior, state, generator)
    return state


def test_linear_draws_match_the_conjugate_posterior(device):
    rng, chains = np.random.default_rng(0), 20_000
    x = np.c_[np.ones(25), rng.normal(size=(25, 2))]
    y = x @ [0, 1, -1] + rng.normal(size=25)
    tensors = (torch.tensor(array, dtype=torch.float32, device=device) for array in (x[None], y))
    state = visited(regression(families.Gaussian(), *tensors), chains, 3, device)
    inverse = np.linalg.inv(x.T @ x + 0.16 * np.eye(3))
    mean = inverse @ x.T @ y
    freedom = 25 - np.trace(x @ inverse @ x.T)
    variance = (y @ y - y @ x @ mean) / (freedom - 2)
    theta = state.theta.cpu().numpy()
    sd = np.sqrt(variance * inverse.diagonal())
    assert (np.abs(theta.mean(0) - mean) < 4 * sd / chains**0.5).all()
    np.testing.assert_allclose(theta.std(0), sd, rtol=4.4 / (2 * chains) ** 0.5)
    assert state.scale.square().mean().item() == pytest.approx(variance, rel=4 / 3 / chains**0.5)


def test_the_skew_shift_gives_the_exact_posterior_mean(device):
    """With a flat prior, the log odds of 5 in 200 have mean digamma(5) - digamma(195)."""
    outcome = (torch.arange(200, device=device) < 5).float()
    posterior = regression(families.Binomial(), outcome.new_ones(1, 200, 1), outcome, precision=0)
    theta = visited(posterior, 40_000, 3, device).theta
    exact = torch.tensor([5.0, 195.0]).digamma().diff().neg().item()
    assert theta.mean().item() == pytest.approx(exact, abs=4 * 0.45 / 200 + 0.004)
    assert np.log(5 / 195) - exact > 0.09


def rare_level_problem(width, device):
    """A level that chain 0 gives to 4 rows and the other chains to 60."""
    generator = torch.Generator().manual_seed(0)
    designs = torch.randn(1, 3000, width, generator=generator).repeat(4, 1, 1)
    designs[..., 0] = torch.arange(3000) < torch.tensor([[4], [60], [60], [60]])
    return regression(
        families.Binomial(), designs.to(device), (torch.arange(3000.0) % 2).to(device)
    )


def test_lanczos_gives_each_chain_its_own_covariance(device):
    posterior = rare_level_problem(40, device)
    found = find_mode(posterior, posterior.precision.new_zeros(4, 40), tolerance=1e-4)
    shared = factorise(posterior.of_chains(slice(1)), found.theta[:1])
    noise = torch.ones_like(found.theta)
    ratios, axes = torch.linalg.eigh(shared.root.mT @ posterior.hessian(found.theta) @ shared.root)
    exact = shared.colour((axes * ratios.rsqrt()[:, None] @ axes.mT @ noise[..., None])[..., 0])
    sd = found.factor.covariance.diagonal(0, 1, 2).sqrt()
    assert (
        (inverse_root_times(posterior, found.theta, found.gradient, shared, noise) - exact).abs()
        < 0.05 * sd
    ).all()
    assert ((shared.colour(noise) - exact).abs() > sd).any()


@pytest.mark.parametrize("width", [5, 80], ids=["own factors", "corrected"])
def test_a_shared_factor_that_does_not_fit_is_not_used(width, device):
    posterior = rare_level_problem(width, device)
    state, generator = visited(posterior, 4, 2, device), torch.Generator(device).manual_seed(1)
    assert not state.fits
    state = replace(state, next_check=10**6)
    draws = torch.stack([laplace.draw_next(posterior, state, generator).theta for _ in range(60)])
    sd = factorise(posterior, state.mode).covariance[1:, 0, 0].sqrt()
    assert (draws[:, 1:, 0].std(0) / sd).mean().item() == pytest.approx(1, abs=4 / 354**0.5)


@pytest.mark.parametrize("family", [families.Gaussian(), families.Binomial()])
def test_a_trusted_step_over_the_changing_rows_reaches_the_mode_of_all_rows(family, device):
    generator = torch.Generator(device).manual_seed(0)
    designs = torch.randn(1, 6000, 6, generator=generator, device=device).repeat(4, 1, 1)
    outcome = (designs[0, :, 0] > torch.randn(6000, generator=generator, device=device)).float()
    state, skipped = None, 0
    for _ in range(7):
        designs[:, :900, 1:3] = torch.randn(4, 900, 2, generator=generator, device=device)
        whole = regression(family, designs, outcome)
        changing = replace(regression(family, designs[:, :900], outcome[:900]), rows=6000)
        state = state or laplace.first_fit(whole, whole.precision[None] * 0, 4, changing)
        anchor, state = state.anchor, laplace.draw_next(whole, state, generator, changing)
        skipped += state.anchor is anchor
        assert find_mode(whole, state.mode, tolerance=1).decrements[0].max() < 0.02
    assert skipped >= 4


def test_pseudo_rows_and_their_fit_match_r(reference):
    known = reference("augment")
    x = torch.tensor(known["x"], dtype=torch.float64)
    summaries = x.mean(0), x.std(0), x.amin(0), x.amax(0)
    for case, levels in (("three_levels", 3), ("binary", 2)):
        rows, outcome, weight = pseudo_rows(*summaries, levels)
        np.testing.assert_allclose(rows, known[case]["x"][10:])
        assert ["abc"[int(code)] for code in outcome] == known[case]["y"][10:]
        np.testing.assert_allclose(weight, known[case]["weight"][10:])
    design = torch.nn.functional.pad(torch.cat([x[:8], rows]), (1, 0), value=1)
    outcomes = torch.cat([(torch.arange(8) > 3).double(), outcome])
    weights = torch.tensor([1] * 8 + [weight] * 8, dtype=torch.float64)
    posterior = regression(families.Binomial(), design[None], outcomes, weights, precision=0)
    found = find_mode(posterior, torch.zeros(1, 3, dtype=torch.float64), tolerance=1e-20)
    np.testing.assert_allclose(found.theta[0], known["binary"]["fit"]["coef"], atol=1e-6)
    np.testing.assert_allclose(
        found.factor.covariance[0], known["binary"]["fit"]["vcov_unscaled"], atol=1e-6
    )


@pytest.mark.parametrize(
    ("gaps", "refits"),
    [(3, [1, 2, 3, 4, 6, 9, 13, 19]), (300, [1, 2, 3, *range(4, 21, 2)]), (400, range(1, 21))],
)
def test_a_model_with_few_gaps_keeps_a_mode_from_the_last_third_of_its_visits(gaps, refits):
    posterior = regression(families.Binomial(), torch.ones(1, 3000, 1), torch.arange(3000.0) % 2)
    state = visited(posterior, 2, 1, "cpu")
    rests = [laplace.rests(posterior, replace(state, visits=done), gaps) for done in range(20)]
    assert [visit for visit, resting in enumerate(rests, 1) if not resting] == list(refits)


@pytest.mark.parametrize("fits", [True, False])
def test_draws_around_a_kept_mode_have_the_posteriors_spread(fits, device):
    posterior = rare_level_problem(80, device)
    state, generator = visited(posterior, 4, 2, device), torch.Generator(device).manual_seed(1)
    own = factorise(posterior, state.mode)
    state = replace(state, fits=True, root=own.root[1:2]) if fits else state
    draws = torch.stack([laplace.draw_again(posterior, state, generator).theta for _ in range(60)])
    ratios = draws[:, 1:, 0].std(0) / own.covariance[1:, 0, 0].sqrt()
    assert ratios.mean().item() == pytest.approx(1, abs=4 / 354**0.5)
