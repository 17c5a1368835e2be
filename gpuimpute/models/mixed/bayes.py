"""The mixed model as a Pyro model, for NUTS and SVI.

Its latent variables are departures from the Laplace fit, in units of that fit's uncertainty. This
changes no posterior, but makes it nearly a standard normal, for groups of any size.
"""

from dataclasses import replace
from typing import NamedTuple

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import MCMC, NUTS, SVI, Trace_ELBO
from pyro.infer.autoguide import AutoNormal, init_to_feasible
from pyro.ops.stats import split_gelman_rubin
from torch import Tensor
from torch.distributions import CorrCholeskyTransform, Distribution, ExpTransform, Transform

from gpuimpute.models.mixed.model import MixedModel
from gpuimpute.models.mixed.result import MixedFit
from gpuimpute.models.mixed.system import System

SD_SCALE = 2.5  # of the half-normal prior on each SD, for a term of unit size
MOST_RHAT = 1.1
MOST_DIVERGENT = 0.02
SVI_STEPS = 800


class Draw(NamedTuple):
    fixed: Tensor  # [1, size]
    scale: Tensor  # [1]
    variances: list[Tensor]
    effects: list[Tensor]


class _Prior(NamedTuple):
    """A distribution, and roughly where its posterior lies on an unconstrained scale."""

    distribution: Distribution
    transform: Transform
    centre: Tensor
    width: Tensor


class PyroModel:
    """One chain's model. `near` is its Laplace fit, with the groupings in the model's order."""

    def __init__(self, model: MixedModel, near: MixedFit, precision: Tensor, unit: float) -> None:
        """`precision` [width] is the prior's, and `unit` the scale of the linear predictors."""
        assert near.covariance is not None
        self.model, self.near = model, near
        self.fixed = replace(model, precision=precision).fixed
        self.centre = torch.cat([near.coefficients.flatten(1), near.extras], dim=1)
        self.root = torch.linalg.cholesky(near.covariance[0])
        groupings = model.groupings
        self.at_fit = sum(g.product(b) for g, b in zip(groupings.each, near.effects, strict=True))
        curvature = model.curvature(model.batch.eta(near.coefficients) + self.at_fit, near.extras)
        self.products = groupings.products(curvature.eta)
        self.pull = (curvature.eta * torch.as_tensor(self.at_fit)[:, None]).sum(2)
        self.priors = [_priors(model, near, at, unit) for at in range(len(groupings.each))]
        self.design = model.batch.block.dense()[0]
        self.rows = (model.batch.weights > 0).sum()

    def __call__(self) -> Draw:
        model, family, groupings = self.model, self.model.family, self.model.groupings
        theta = self.centre + self.root @ self._free("fixed", len(self.root))
        coefficients, extras = self.fixed.unpack(theta)
        extras = extras.sort().values  # crossed thresholds are the same model, mirrored
        pyro.factor("fixed_prior", (theta * self.fixed.prior_times(theta)).sum() / -2)
        scale = self.near.scale
        if family.has_dispersion:  # with a flat prior on its logarithm
            scale = scale * (self._free("scale", 1) / (2 * self.rows).sqrt()).exp()
        roots = [self._root(at) for at in range(len(groupings.each))]

        eta = coefficients @ self.design.T
        eta = eta if model.batch.offset is None else eta + model.batch.offset
        relative = [root / scale for root in roots]
        system = System(groupings, self.products, relative)
        scores = groupings.transposed(self._score(eta + self.at_fit, extras) + self.pull)
        pulls = [(s @ root / scale)[..., None] for s, root in zip(scores, relative, strict=True)]
        white = system.whiten(pulls) + self._free("effects", sum(groupings.sizes))[:, None]
        units = [unit[..., 0] for unit in system.colour(white)]
        squares = sum(unit.square().sum() for unit in units)
        pyro.factor("effects_prior", (squares + system.log_det[0]) / -2)

        value = model.log_likelihood(eta + groupings.product(roots, units), extras)
        pyro.factor("answers", (value / scale**2 - self.rows * scale.log())[0])
        return Draw(
            torch.cat([coefficients.flatten(1), extras], dim=1),
            scale,
            [root @ root.mT for root in roots],
            [unit @ root.mT for unit, root in zip(units, roots, strict=True)],
        )

    def _free(self, name: str, size: int) -> Tensor:
        """A site whose density is given by factors, in terms of what it stands for."""
        flat = dist.Normal(self.centre.new_zeros(size), 1, validate_args=False).to_event(1)
        return pyro.sample(name, flat.mask(False))

    def _score(self, eta: Tensor, extras: Tensor) -> Tensor:
        """The score by `eta`, in a form that autograd can differentiate again."""
        if self.model.family.outputs == 1 and not self.model.family.extras:
            return self.model.score(eta, extras)[0]
        with torch.enable_grad():
            eta = eta if eta.requires_grad else eta.detach().requires_grad_()
            value = self.model.log_likelihood(eta, extras).sum()
            return torch.autograd.grad(value, eta, create_graph=True)[0]

    def _root(self, at: int) -> Tensor:
        sds, *correlations = (
            self._under(prior, f"variance_{at}_{place}")
            for place, prior in enumerate(self.priors[at])
        )
        root = torch.eye(len(sds)).to(sds)
        for places, lower in zip(_correlated(self.model, at), correlations, strict=True):
            root = root.index_put((places[:, None], places), lower)
        return (sds[:, None] * root)[None]

    def _under(self, prior: _Prior, name: str) -> Tensor:
        free = prior.centre + prior.width * self._free(name, len(prior.centre))
        value = prior.transform(free)
        density = prior.distribution.log_prob(value).sum()
        pyro.factor(
            f"{name}_prior", density + prior.transform.log_abs_det_jacobian(free, value).sum()
        )
        return value


def _correlated(model: MixedModel, at: int) -> list[Tensor]:
    """The sets of a grouping's effects that may correlate."""
    groupings = model.groupings
    places = torch.arange(groupings.widths[at], device=model.precision.device)
    parts = places.view(groupings.outputs, -1).split(groupings.each[at].parts, dim=1)
    return [part.flatten() for part in parts if part.numel() > 1]


def _priors(model: MixedModel, near: MixedFit, at: int, unit: float) -> list[_Prior]:
    """For a grouping's SDs, and then for each set's correlations."""
    design, variance = model.groupings.each[at].design, near.variances[at][0]
    sizes = variance.new_ones(1) if design is None else design[0].square().mean(1).sqrt()
    scales = (SD_SCALE * unit / sizes).repeat(model.groupings.outputs)
    sds = variance.diagonal().sqrt()
    reliability = (1 - (near.effect_sds[at][0] / sds).square()).nan_to_num(0).clamp(min=0)
    widths = (1 + 2 * reliability.square().sum(0)).rsqrt()
    sds = sds.maximum(scales * widths / 30)  # off the boundary
    priors = [_Prior(dist.HalfNormal(scales), ExpTransform(), sds.log(), widths)]
    for places in _correlated(model, at):
        identity, width = torch.eye(len(places)).to(sds), widths[places].max()
        own = (variance / sds / sds[:, None])[places[:, None], places].fill_diagonal_(1)
        lower = torch.linalg.cholesky(own.lerp(identity, width / 2))
        uniform, transform = (
            dist.LKJCholesky(len(places), sds.new_ones(())),
            CorrCholeskyTransform(),
        )
        priors.append(_Prior(uniform, transform, transform.inv(lower), 1.5 * width))
    return priors


def sample_posterior(model: PyroModel, inference: str, draws: int, seed: int) -> MixedFit:
    """Posterior means and spreads by "nuts" or "svi". Pyro's global state is left as it was."""
    device = model.centre.device
    cuda = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(cuda), pyro.get_param_store().scope(), torch.enable_grad():
        for generator in (
            torch.default_generator,
            *(torch.cuda.default_generators[d.index] for d in cuda),
        ):
            generator.manual_seed(seed)
        sites, converged = (_nuts if inference == "nuts" else _svi)(model, draws)
        with torch.no_grad():
            drawn = [pyro.condition(model, own)() for own in sites]
    fixed, scale = (torch.cat([draw[at] for draw in drawn]).detach() for at in (0, 1))
    variances, effects = (
        [torch.cat(same).detach() for same in zip(*(draw[at] for draw in drawn), strict=True)]
        for at in (2, 3)
    )
    coefficients, extras = model.fixed.unpack(fixed.mean(0, keepdim=True))
    return replace(
        model.near,
        coefficients=coefficients,
        extras=extras,
        covariance=fixed.T.cov().view(1, fixed.shape[1], -1),
        scale=scale.mean(0, keepdim=True),
        roots=[torch.linalg.cholesky(variance.mean(0, keepdim=True)) for variance in variances],
        effects=[effect.mean(0, keepdim=True) for effect in effects],
        effect_sds=[effect.std(0, keepdim=True) for effect in effects],
        log_likelihood=scale.new_full((1,), torch.nan),
        converged=torch.tensor([converged], device=device),
        singular=torch.tensor([False], device=device),
        method=f"{inference.upper()} with {draws:,} draws",
    )


def _nuts(model: PyroModel, draws: int) -> tuple[list[dict[str, Tensor]], bool]:
    # Adapting the mass matrix would only add noise to scales that are already near 1.
    kernel = NUTS(
        model,
        step_size=0.5,
        adapt_mass_matrix=False,
        max_tree_depth=8,
        init_strategy=init_to_feasible,
    )
    run = MCMC(kernel, draws, warmup_steps=min(draws // 3, 200), disable_progbar=True)
    run.run()
    samples = run.get_samples()
    watched = [sites for name, sites in samples.items() if name.startswith(("fixed", "variance"))]
    rhat = split_gelman_rubin(torch.cat(watched, dim=1)[None]).max()
    divergent = len(run.diagnostics()["divergences"]["chain 0"]) / draws
    sites = [{name: values[at] for name, values in samples.items()} for at in range(draws)]
    return sites, bool(rhat < MOST_RHAT) and divergent <= MOST_DIVERGENT


def _svi(model: PyroModel, draws: int) -> tuple[list[dict[str, Tensor]], bool]:
    guide = AutoNormal(model, init_loc_fn=init_to_feasible, init_scale=0.5)
    steps = pyro.optim.ClippedAdam({"lr": 0.05, "lrd": 0.05 ** (1 / SVI_STEPS)})
    run = SVI(model, guide, steps, Trace_ELBO())
    losses = torch.tensor([run.step() for _ in range(SVI_STEPS)]).view(4, -1)[2:]
    fall, noise = losses[0].mean() - losses[1].mean(), (losses.var(1).sum() / SVI_STEPS * 4).sqrt()
    with torch.no_grad():
        return [guide() for _ in range(draws)], bool(fall < 1 + 3 * noise)
