import numpy as np
import pytest
import torch
from scipy import integrate, special, stats

from gpuimpute.models.families import Binomial, Gaussian, Multinomial, Ordinal, Poisson
from gpuimpute.models.mixed.fit import _plain_fit, fit_mixed
from gpuimpute.models.mixed.grouping import Grouping
from gpuimpute.models.mixed.marginal import Laplace, Marginal
from gpuimpute.models.mixed.merging import merged
from gpuimpute.models.mixed.model import build_model
from gpuimpute.models.mixed.quadrature import Quadrature
from gpuimpute.models.mixed.system import System
from gpuimpute.models.posterior import Batch
from gpuimpute_kernels.block import Block

ROWS = 240
FAMILIES = {
    "binomial": Binomial(),
    "poisson": Poisson(),
    "ordinal": Ordinal(4),
    "multinomial": Multinomial(3),
    "gaussian": Gaussian(),
}


def problem(name, shape="intercept", device="cpu", chains=1):
    rng = np.random.default_rng(3)
    family, x = FAMILIES[name], rng.normal(size=(ROWS, 2))
    inner, crossed = rng.integers(24, size=ROWS), rng.integers(5, size=ROWS)
    eta = x @ [0.5, -0.3] + rng.normal(size=24)[inner] + rng.normal(size=6)[inner // 4] / 2
    latent = eta + rng.logistic(size=ROWS)
    outcome = {"poisson": rng.poisson(np.exp(eta / 2)), "gaussian": latent}.get(name)
    if outcome is None:
        outcome = np.digitize(latent, [-1, 0, 1.5][: family.levels - 1])

    def tensor(array):
        return torch.as_tensor(array, device=device)

    design = np.column_stack([np.ones(ROWS), x])
    designs = np.repeat((x if family.extras else design)[None], chains, axis=0)
    designs[1:, :30, -1] = rng.normal(size=(chains - 1, 30))
    weights = np.ones((1, ROWS)) if chains == 1 else 1.0 * (rng.random((chains, ROWS)) < 0.8)
    slopes = tensor(design.T[None, :2])
    groupings = {
        "intercept": [Grouping(tensor(inner)[None], 24)],
        "slope": [Grouping(tensor(inner)[None], 24, slopes, (2,))],
        "nested": [
            Grouping(tensor(inner // 4)[None], 6, slopes, (1, 1)),
            Grouping(tensor(inner)[None], 24),
        ],
        "crossed": [
            Grouping(tensor(inner)[None], 24, slopes, (2,)),
            Grouping(tensor(crossed)[None], 5, slopes, (2,)),
            Grouping(tensor(inner // 4)[None], 6),
        ],
    }[shape]
    batch = Batch(Block.from_copies(tensor(designs)), tensor(outcome * 1.0)[None], tensor(weights))
    return family, batch, groupings


def marginal_at(name, shape, points=1):
    model, _ = build_model(
        *problem(name, shape), precision=torch.tensor(0.3).expand(2 if name == "ordinal" else 3)
    )
    plain, variances = _plain_fit(model)
    theta = torch.cat([plain.theta, variances.start + 0.3], dim=1)
    if points == 1:
        return Laplace(model, variances, plain.factor.root[0]), theta
    return Quadrature(model, variances, plain.factor.root[0], points), theta


@pytest.mark.parametrize(
    ("name", "shape", "points"),
    [
        ("binomial", "crossed", 1),
        ("poisson", "nested", 1),
        ("ordinal", "slope", 1),
        ("multinomial", "nested", 1),
        ("binomial", "intercept", 3),
        ("ordinal", "intercept", 2),
    ],
)
def test_gradient_is_that_of_the_value(name, shape, points):
    marginal, theta = marginal_at(name, shape, points)
    way = torch.as_tensor(np.random.default_rng(0).normal(size=theta.shape))
    up, down = (marginal.evaluate(theta + side * way)[0] for side in (1e-4, -1e-4))
    slope = (marginal.evaluate(theta)[1] * way).sum()
    assert float(slope) == pytest.approx(float(up - down) / 2e-4, rel=1e-5)


@pytest.mark.parametrize("name", ["binomial", "poisson", "ordinal"])
def test_quadrature_hessian_is_the_derivative_of_the_gradient(name):
    marginal, theta = marginal_at(name, "intercept", 25)
    expected = Marginal._second_order(marginal, theta)[1]
    torch.testing.assert_close(marginal._second_order(theta)[1], expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("shape", ["slope", "nested", "crossed"])
def test_block_system_equals_the_dense_one(shape, device):
    model, _ = build_model(*problem("multinomial", shape, device))
    groupings, rng = model.groupings, np.random.default_rng(1)
    assert (groupings.links is not None) == (shape == "nested")

    def random(*size):
        return torch.as_tensor(rng.normal(size=size), device=device)

    def as_list(flat):
        pieces = zip(flat.split(groupings.sizes, dim=1), groupings.widths, strict=True)
        return [piece.unflatten(1, (-1, width)) for piece, width in pieces]

    roots = [random(1, width, width) for width in groupings.widths]
    curvature = model.curvature(random(1, 2, ROWS), random(1, 0)).eta
    identity = torch.eye(sum(groupings.sizes), dtype=torch.float64, device=device)
    design = groupings.product(roots, as_list(identity))
    dense = identity + torch.einsum("ikn,kln,jln->ij", design, curvature[0], design)
    system, vector = System(groupings, groupings.products(curvature), roots), random(1, len(dense))
    torch.testing.assert_close(system.log_det[0], dense.logdet())
    torch.testing.assert_close(system.solve(as_list(vector)), as_list(vector @ dense.inverse()))
    diagonals = [blocks.diagonal(dim1=2, dim2=3) for blocks in system.covariances()]
    torch.testing.assert_close(diagonals, as_list(dense.inverse().diagonal()[None]))


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("binomial", "intercept"),
        ("ordinal", "intercept"),
        ("gaussian", "nested"),
        ("poisson", "slope"),
    ],
)
def test_a_batch_with_fold_weights_equals_separate_fits_to_the_kept_rows(name, shape, device):
    family, batch, groupings = problem(name, shape, device, chains=3)
    together = fit_mixed(family, batch, groupings)
    assert together.converged.all()
    kept = batch.weights[2] > 0
    alone = fit_mixed(
        family,
        Batch(
            Block.from_copies(batch.block.dense()[2:, kept]),
            batch.outcome[:, kept],
            batch.weights[2:, kept],
        ),
        [
            Grouping(
                g.codes[:, kept],
                g.count,
                None if g.design is None else g.design[..., kept],
                g.parts,
            )
            for g in groupings
        ],
    )
    for field in ("coefficients", "extras", "covariance", "scale", "log_likelihood"):
        torch.testing.assert_close(
            getattr(together, field)[2:], getattr(alone, field), rtol=0, atol=2e-4
        )
    torch.testing.assert_close([b[2:] for b in together.effects], alone.effects, rtol=0, atol=1e-3)


def test_known_groups_get_their_effect_and_new_groups_the_population_average(device):
    family, batch, (grouping,) = problem("binomial", device=device)
    weights = batch.weights * (grouping.codes != 7)
    fit = fit_mixed(family, Batch(batch.block, batch.outcome, weights), [grouping])
    rows = Block(batch.block.shared[:1].expand(3, -1), 3)
    shares = fit.predict(rows, [Grouping(torch.tensor([[2, 7, -1]], device=device), 24)])
    eta, sd = float(rows.product(fit.coefficients)[0, 0, 0]), float(fit.variances[0].sqrt())
    average = integrate.quad(lambda b: special.expit(eta + sd * b) * stats.norm.pdf(b), -9, 9)[0]
    known = special.expit(eta + float(fit.effects[0][0, 2, 0]))
    assert shares[0, 1].tolist() == pytest.approx([known, average, average], abs=1e-6)


def test_a_new_group_of_a_multinomial_model_gets_the_population_average():
    family, batch, groupings = problem("multinomial")
    fit, row = fit_mixed(family, batch, groupings), Block(batch.block.shared[:1], 3)
    eta = row.product(fit.coefficients)[0, :, 0].numpy()
    etas = np.random.default_rng(0).multivariate_normal(eta, fit.variances[0][0].numpy(), 200_000)
    expected = special.softmax(np.pad(etas, ((0, 0), (1, 0))), axis=1).mean(0)
    shares = fit.predict(row, [Grouping(torch.tensor([[-1]]), 24)])
    assert shares[0, :, 0].tolist() == pytest.approx(expected, abs=3e-3)


def test_merging_equal_rows_changes_nothing(device, monkeypatch):
    family, batch, groupings = problem("poisson", "intercept", device)
    shared = batch.block.shared.sign()
    batch = Batch(Block(shared, 3), batch.outcome, batch.weights, shared[None, None, :, 1] / 2)
    apart = fit_mixed(family, batch, groupings)
    monkeypatch.setattr("gpuimpute.models.mixed.merging.LEAST_ROWS", 0)
    assert len(merged(build_model(family, batch, groupings)[0]).batch.block) < 0.8 * ROWS
    together = fit_mixed(family, batch, groupings)
    for field in ("coefficients", "covariance", "effects", "log_likelihood"):
        torch.testing.assert_close(getattr(together, field), getattr(apart, field))


def test_poisson_modes_are_found_again_from_a_far_start():
    marginal, theta = marginal_at("poisson", "intercept")
    expected = marginal.evaluate(theta)
    # Where a long trial step can leave them. From there a Newton step gains under 1 in the log.
    marginal.units = [unit + 150 for unit in marginal.units]
    torch.testing.assert_close(marginal.evaluate(theta), expected, rtol=1e-6, atol=1e-6)
