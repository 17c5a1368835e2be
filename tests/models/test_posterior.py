import pytest
import torch

from gpuimpute.models import families
from gpuimpute.models.newton import factorise, find_mode
from gpuimpute.models.posterior import Batch, Posterior
from gpuimpute.models.scaled_ordinal import ScaledOrdinal
from gpuimpute_kernels.block import Block

FAMILIES = [
    families.Gaussian(),
    families.Poisson(),
    families.Binomial(),
    families.Multinomial(4),
    families.Ordinal(4),
    families.Ordinal(2),
    ScaledOrdinal(4),
]
CHAINS, ROWS, WIDTH = 3, 90, 5


def problem(family, device, own_outcomes):
    generator = torch.Generator().manual_seed(1)

    def normal(*shape):
        return torch.randn(*shape, generator=generator, dtype=torch.float64).to(device)

    designs = torch.where(normal(ROWS, WIDTH) > 1, normal(CHAINS, ROWS, WIDTH), normal(ROWS, WIDTH))
    copies = CHAINS if own_outcomes else 1
    outcome = (normal(copies, ROWS).abs() * 9).floor() % getattr(family, "levels", 5)
    weights = normal(copies, ROWS).abs()
    batches = [
        Batch(Block.from_copies(designs[:, rows]), outcome[:, rows], weights[:, rows])
        for rows in (slice(0, 50), slice(50, None))
    ]
    columns = torch.tensor([0, 2, 3], device=device)
    posterior = Posterior(family, lambda: batches, WIDTH, columns, normal(3).abs(), 0.3, ROWS)
    theta = normal(CHAINS, posterior.size) / 5
    if family.extras:
        theta[:, -family.extras :] += torch.arange(family.extras, device=device)
    return posterior, theta


def slope(function, theta):
    nudges = 1e-5 * torch.eye(theta.shape[1], dtype=theta.dtype, device=theta.device)
    return torch.stack([(function(theta + h) - function(theta - h)) / 2e-5 for h in nudges], -1)


@pytest.mark.parametrize("own_outcomes", [False, True])
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: type(family).__name__)
def test_derivatives_match_finite_differences(family, own_outcomes, device):
    posterior, theta = problem(family, device, own_outcomes)
    close = {"atol": 1e-6, "rtol": 1e-6}
    gradient = slope(lambda at: posterior.evaluate(at)[0], theta)
    torch.testing.assert_close(posterior.evaluate(theta)[1], gradient, **close)
    hessian = posterior.hessian(theta)
    if not isinstance(family, ScaledOrdinal):  # its own tests hold its curvature to the expectation
        second = slope(lambda at: posterior.evaluate(at)[1], theta)
        torch.testing.assert_close(hessian, -second, **close)
    edge = posterior.size - family.extras
    torch.testing.assert_close(posterior.diagonal(theta), hessian.diagonal(0, 1, 2)[:, :edge])
    if not family.has_dispersion:
        expected = slope(lambda at: posterior.hessian(at).logdet(), theta)
        found = posterior.log_det_gradient(theta, hessian.inverse())
        # The thresholds' shift leaves out the gaps' own term, which sums to zero over them.
        torch.testing.assert_close(found[:, :edge], expected[:, :edge], **close)
        torch.testing.assert_close(found[:, edge:].sum(1), expected[:, edge:].sum(1), **close)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: type(family).__name__)
def test_one_shared_factor_reaches_every_chains_own_mode(family, device):
    posterior, theta = problem(family, device, own_outcomes=True)
    exact = find_mode(posterior, theta, tolerance=1e-16)
    shared = factorise(posterior.of_chains(slice(0, 1)), theta[:1])
    found = find_mode(posterior, theta, shared, tolerance=1e-14, refresh_every=1000)
    assert found.converged.all() and found.factor is shared
    assert exact.gradient.abs().max() < 1e-6
    torch.testing.assert_close(found.theta, exact.theta, atol=1e-6, rtol=0)


@pytest.mark.parametrize("family", FAMILIES[2:], ids=lambda family: type(family).__name__)
def test_probabilities_are_the_likelihood_of_each_level(family):
    eta = torch.linspace(-30, 30, 7 * family.outputs, dtype=torch.float64).view(1, -1, 7)
    extras = torch.arange(family.extras, dtype=torch.float64)[None] / 3
    probabilities = family.probabilities(eta, extras)
    torch.testing.assert_close(probabilities.sum(1), torch.ones(1, 7, dtype=torch.float64))
    for level in range(family.levels):
        outcome = torch.full((1, 7), level, dtype=torch.float64)
        expected = family.log_likelihood(eta, extras, outcome)
        torch.testing.assert_close(probabilities[:, level].log(), expected)
