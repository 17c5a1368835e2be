"""Maximum marginal likelihood for a mixed model, in all chains at once."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from gpuimpute.errors import FitError, InputError
from gpuimpute.models.families import Categorical, Family, Poisson
from gpuimpute.models.mixed.grouping import Grouping, total
from gpuimpute.models.mixed.linear import Linear
from gpuimpute.models.mixed.marginal import Laplace, Marginal
from gpuimpute.models.mixed.merging import merged
from gpuimpute.models.mixed.model import MixedModel, build_model
from gpuimpute.models.mixed.quadrature import Quadrature
from gpuimpute.models.mixed.result import MixedFit
from gpuimpute.models.mixed.variances import Variances
from gpuimpute.models.newton import Mode, find_mode
from gpuimpute.models.posterior import Batch

TOLERANCE = 1e-8  # of g'H⁻¹g: within 1e-4 standard errors of the maximum
MOST_STEPS = 200


def fit_mixed(
    family: Family,
    batch: Batch,
    groupings: Sequence[Grouping],
    *,
    precision: Tensor | None = None,
    quadrature: int | None = None,
    reml: bool = True,
    with_covariance: bool = True,
    most_steps: int = MOST_STEPS,
) -> MixedFit:
    """Fit eta = Xβ + offset + Σ Z b, with normal effects b.

    Chains may differ in design, outcome, groups and weights. Weights count rows, or are precisions
    in a linear model; 0 leaves a row out, as for a fold. An ordinal design has no intercept.

    Args:
        precision: [width], of a normal prior on each output's coefficients. None is flat.
        quadrature: Points for a single random intercept; 1 is Laplace's approximation, which all
            other models use. None takes as many as the smallest groups need.
        reml: Whether a linear model maximises the restricted likelihood.
        with_covariance: Whether the coefficients' covariance is wanted.
    """
    groupings = [grouping.orthogonal() for grouping in groupings]
    model, order = build_model(family, batch, groupings, precision)
    scalar = len(groupings) == 1 and family.outputs == 1 and groupings[0].design is None
    if quadrature not in (None, 1) and not (scalar or family.has_dispersion):
        raise InputError(
            "quadrature= above 1 is for a single random intercept in a binomial, poisson or "
            "ordinal model. Leave it out."
        )
    pilot = merged(model.of_chains(slice(1)))
    plain, variances = _plain_fit(pilot)
    start = torch.cat([plain.theta, variances.start], dim=1)
    nudges = plain.factor.root[0]
    units: list[Tensor] = []
    points = (quadrature or 0) if scalar else 1

    def objective(part: MixedModel) -> Marginal:
        if family.has_dispersion:
            return Linear(part, variances, plain.theta.expand(part.chains, -1), reml)
        if points == 1:
            return Laplace(part, variances, nudges, units)
        return Quadrature(part, variances, nudges, points, units)

    if family.has_dispersion:
        start, points = variances.start, 1
    elif not points:
        points = Quadrature(pilot, variances, nudges, 1).points_needed(start)
    while True:
        marginal = objective(pilot)
        first = _maximise(marginal, start, None, most_steps)
        start = first.theta
        if isinstance(marginal, Laplace):
            units = marginal.units
        if quadrature or not isinstance(marginal, Quadrature):
            break
        if (needed := marginal.points_needed(start)) <= points:
            break
        points = needed

    method = "Laplace" if points == 1 else f"adaptive quadrature with {points} points"
    if family.has_dispersion:
        method = "REML" if reml else "maximum likelihood"
    fits = [_summary(marginal, first, with_covariance, method)]
    for part in _later_chains(model, points):
        marginal = objective(part)
        found = _maximise(marginal, _start_from(start, variances, part), first, most_steps)
        fits.append(_summary(marginal, found, with_covariance, method))
    return MixedFit.joined(fits).reordered(order)


def _plain_fit(model: MixedModel) -> tuple[Mode, Variances]:
    """One chain's regression with no random effects, and the variances that it suggests."""
    family, batch, fixed = model.family, model.batch, model.fixed
    start = batch.outcome.new_zeros(1, fixed.size)
    if isinstance(family, Categorical) and family.extras:
        counts = (family.indicators(batch.outcome) * batch.weights[:, None]).sum((0, 2)) + 0.5
        start[:, -family.extras :] = family.start(counts / counts.sum())[1]
    plain = find_mode(fixed, start, tolerance=0.1, least_steps=1)
    coefficients, extras = fixed.unpack(plain.theta)
    eta = batch.eta(coefficients)
    residuals = model.score(eta, extras)[0]
    if family.has_dispersion:
        if not -plain.value > 1e-26 * (batch.outcome.square() * batch.weights).sum():
            raise InputError("The fixed effects fit the outcome exactly, so no variance is left.")
        residuals = residuals / fixed.dispersion(plain.value).sqrt()
    return plain, Variances.guess(model.groupings, residuals, model.curvature(eta, extras).eta)


def _maximise(marginal: Marginal, start: Tensor, near: Mode | None, most_steps: int) -> Mode:
    every = marginal.steps_a_hessian
    factor = near.factor if near else None
    try:
        return find_mode(
            marginal, start, factor, tolerance=TOLERANCE, refresh_every=every, most_steps=most_steps
        )
    except FitError as error:
        raise FitError(f"The mixed model did not converge: {error}. Simplify it.") from error


def _start_from(first: Tensor, variances: Variances, part: MixedModel) -> Tensor:
    """The starts of later chains, from the first one's maximum."""
    fixed, own = first.expand(part.chains, -1).tensor_split([-variances.size], dim=1)
    # A variance of zero is stationary in every chain, so none may start there.
    own = torch.where((own.abs() < 0.1) & (variances.start != 0), 0.3, own)
    if fixed.numel() and part.precision.any():
        # What a chain's rows say nothing of, such as a level that its fold holds out, returns to
        # the prior. By the first chain's curvature that pull is too weak to be noticed.
        plain = part.fixed
        fixed = fixed - torch.linalg.solve(plain.hessian(fixed, True), plain.prior_times(fixed))
    return torch.cat([fixed, own], dim=1)


def _later_chains(model: MixedModel, points: int) -> Iterator[MixedModel]:
    """All but the first, as many at a time as there is room for."""
    step = model.chains_at_once(points)
    for first in range(1, model.chains, step):
        part = model.of_chains(slice(first, first + step))
        yield merged(part) if part.chains == 1 else part


def _summary(marginal: Marginal, found: Mode, with_covariance: bool, method: str) -> MixedFit:
    model, variances, edge = marginal.model, marginal.variances, marginal.edge
    own = variances.rounded(found.theta[:, edge:])
    solution = marginal.solution(torch.cat([found.theta[:, :edge], own], dim=1), with_covariance)
    pairs = zip(model.groupings.each, variances.roots(own), strict=True)
    roots = [g.as_given(root) * solution.scale[:, None, None] for g, root in pairs]
    batch, value = model.batch, solution.log_likelihood
    if isinstance(model.family, Poisson):
        value = value - ((batch.outcome + 1).lgamma() * batch.weights).sum(1)
    weights = batch.weights.expand(len(own), -1)
    spreads = zip(roots, solution.system.covariances(), strict=True)
    return MixedFit(
        model.family,
        *model.fixed.unpack(solution.fixed),
        solution.covariance,
        solution.scale,
        roots,
        [unit @ root.mT for unit, root in zip(solution.units, roots, strict=True)],
        [torch.einsum("cde,cgef,cdf->cgd", r, v, r).clamp(min=0).sqrt() for r, v in spreads],
        [total(weights, g.codes, g.count) > 0 for g in model.groupings.each],
        value,
        found.converged & value.isfinite(),
        variances.singular(own),
        method,
    )
