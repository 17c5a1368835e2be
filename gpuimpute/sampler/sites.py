"""What each step of a plan needs on a device."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from gpuimpute.design.formulas import Read
from gpuimpute.design.operator import Layout, Selection
from gpuimpute.design.terms import MOST_LEVELS, moments
from gpuimpute.design.wild_values import normal_scores
from gpuimpute.methods import PMM, Normal
from gpuimpute.methods.conditional import CategoricalConditional, Conditional
from gpuimpute.methods.grouped import RandomIntercepts
from gpuimpute.methods.view import Site, Target
from gpuimpute.planning.plan import Plan, Step
from gpuimpute.sampler.sheet import MOSTLY, Sheet

MOST_CHANGING = 0.6  # share of the rows, beyond which a pass over all is as quick
LEAST_DRAWS = 0.01  # against the answers; fewer cannot move a fit
ROUGH_ANSWERS = 4000
_LEARN_FROM_DRAWS = (PMM, Normal, CategoricalConditional)


def build_site(plan: Plan, step: Step, sheet: Sheet) -> Site:
    layout = sheet.layout(step.terms)
    targets = [_target(plan, column, sheet, layout) for column in step.targets]
    if isinstance(step.method, PMM) and not targets[0].levels:
        targets = [_tamed(targets[0])]
    return with_reduced(_site_without((), plan, step, sheet, targets, layout), plan, step, sheet)


def with_reduced(site: Site, plan: Plan, step: Step, sheet: Sheet) -> Site:
    """The step's site, with one for each of its models that leave out partners."""

    def reduced(left_out: tuple[int, ...]) -> Site:
        target = _with_draws(site.targets[0], left_out, plan, step, sheet)
        return _site_without(left_out, plan, step, sheet, [target], site.layout)

    return replace(site, reduced=tuple(map(reduced, step.without)))


def _with_draws(
    target: Target, left_out: tuple[int, ...], plan: Plan, step: Step, sheet: Sheet
) -> Target:
    """The target, with those of its gaps in which a partner that is left out was answered.

    That answer may be why they are gaps, so a model fitted without both would be biased.
    """
    method = step.method.inner if isinstance(step.method, RandomIntercepts) else step.method
    # A model that learnt from shifted draws would be shifted twice.
    if not isinstance(method, _LEARN_FROM_DRAWS) or target.column in plan.shifts:
        return target
    gaps = sheet.open_rows[target.column]
    telling = torch.stack([sheet.values[other][gaps].isfinite() for other in left_out]).any(0)
    for gate in plan.rules.ancestors[target.column]:  # or some chains may not ask it
        telling &= sheet.values[gate][gaps] != torch.inf
    added = gaps[telling]
    if len(added) < LEAST_DRAWS * len(target.rows):
        return target
    rows, places = torch.cat([target.rows, added]).sort()
    places = places.clamp_(max=len(target.rows) - 1)
    return replace(
        target,
        rows=rows,
        outcome=target.outcome[places],
        selection=_selection(sheet, target.selection.layout, rows, target.levels),
        scores=None if target.scores is None else target.scores[places],
        with_draws=True,
    )


def _site_without(
    left_out: tuple[int, ...],
    plan: Plan,
    step: Step,
    sheet: Sheet,
    targets: list[Target],
    layout: Layout,
) -> Site:
    site = _site_of(step.terms, left_out, plan, targets, layout)
    if isinstance(step.method, Conditional) and not (sheet.launch_bound or targets[0].with_draws):
        site.cache["changing"] = _changing(site)
    return site


def blind_to(left_out: Sequence[int], site: Site, plan: Plan) -> Site:
    """For rough draws: the site and its reduced ones on fewer answers, and less those columns."""
    blind = _site_of(site.terms, left_out, plan, list(map(_thinned, site.targets)), site.layout)
    return replace(blind, reduced=tuple(blind_to(left_out, one, plan) for one in site.reduced))


def _thinned(target: Target) -> Target:
    """With evenly spaced answers, and one of each level."""
    if len(target.rows) < 2 * ROUGH_ANSWERS:
        return target
    kept = torch.zeros_like(target.rows, dtype=torch.bool)
    kept[:: len(kept) // ROUGH_ANSWERS] = True
    if target.levels:
        ordered, places = target.outcome.sort(stable=True)
        kept[places[torch.searchsorted(ordered, ordered.unique_consecutive())]] = True
    return _part(target, kept.nonzero()[:, 0])


def _part(target: Target, kept: Tensor) -> Target:
    """The target with only the answers in those places."""
    rows, whole = target.rows[kept], target.selection
    selection = Selection(whole.design, whole.layout, rows, whole.block_rows)
    scores = None if target.scores is None else target.scores[kept]
    return replace(
        target, rows=rows, outcome=target.outcome[kept], selection=selection, scores=scores
    )


def _site_of(
    terms: Sequence[int],
    left_out: Sequence[int],
    plan: Plan,
    targets: list[Target],
    layout: Layout,
) -> Site:
    unread = plan.rules.with_descendants(left_out)
    kept = [term for term in terms if not plan.terms[term].formula.sources & unread]
    columns = sorted(column for term in kept for column in layout.spans[term])
    return Site(targets, kept, layout, targets[0].rows.new_tensor(columns), plan.variables)


def _tamed(target: Target) -> Target:
    """Matching needs only an order of the rows, which wild answers should not decide."""
    scores = normal_scores(Read(target.column), target.outcome, target.scale)
    return (
        replace(target, scores=scores.evaluate(lambda _: target.outcome).float())
        if scores
        else target
    )


def _changing(site: Site) -> Site | None:
    """The site with only those answers that have an imputed predictor, if they are few."""
    (target,) = site.targets
    design = target.selection.design
    changes = torch.zeros(design.rows, dtype=torch.bool, device=design.device)
    changes.index_fill_(0, torch.cat([design.open_rows[term] for term in site.terms]), True)
    kept = changes[target.rows].nonzero()[:, 0]
    if len(kept) > MOST_CHANGING * len(target.rows):
        return None
    return replace(site, targets=[_part(target, kept)], cache={})


def _target(plan: Plan, column: int, sheet: Sheet, layout: Layout) -> Target:
    variable, values = plan.variables[column], sheet.values[column]
    known = values.abs() < torch.inf
    if column in plan.settled.unfit:
        known &= ~plan.settled.unfit[column].to(sheet.device)
    rows = known.nonzero()[:, 0]
    outcome = values[rows]
    centre, scale = 0.0, 1.0
    if variable.levels:
        counts = outcome.int().bincount(minlength=variable.levels)
        codes = counts.nonzero()[:, 0]
        if len(codes) < variable.levels:
            outcome = torch.searchsorted(codes, outcome.long()).float()
        codes, counts = codes.float(), counts[codes].double()
    else:
        codes, counts = outcome[:0].float(), outcome[:0]
        centre, scale = moments(outcome)
    selection = _selection(sheet, layout, rows, len(codes))
    return Target(column, variable, rows, outcome, codes, counts, centre, scale or 1.0, selection)


def _selection(sheet: Sheet, layout: Layout, rows: Tensor, levels: int) -> Selection:
    nearly_all = len(rows) > MOSTLY * sheet.design.rows
    # No model fits an output for each of very many levels.
    outputs = levels if 0 < levels < MOST_LEVELS // 10 else 1
    return sheet.select(layout, None if nearly_all else rows, outputs)
