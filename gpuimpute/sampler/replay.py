"""Filling the gaps of new rows from a finished run. Models and donors come from its table alone."""

import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch

from gpuimpute.design.rules import Settled
from gpuimpute.methods.base import State
from gpuimpute.methods.view import Site, View
from gpuimpute.planning.leaving_out import leaving_out, models_of_gaps
from gpuimpute.planning.options import Options
from gpuimpute.planning.partners import find_partners
from gpuimpute.planning.plan import Plan, Step
from gpuimpute.planning.reserve import Reserve
from gpuimpute.planning.sampled_rows import SampledRows
from gpuimpute.planning.steps import Targets, in_rule_order
from gpuimpute.sampler.chains import Chains
from gpuimpute.sampler.run import Resources, Run
from gpuimpute.sampler.sheet import Sheet
from gpuimpute.sampler.sites import build_site, with_reduced
from gpuimpute.sampler.state import BlockState
from gpuimpute.sampler.support import unmet
from gpuimpute.sampler.sweep import block_shifts, fill, running_on, start
from gpuimpute.sampler.visit import fit, unfitted

# The sampler's own streams have keys of two numbers, and these have three.
_FITTING, _FILLING = 0, 1


@dataclass(eq=False)
class _Training:
    """The run's table under one list of terms, and each block's chains in it."""

    plan: Plan
    sheet: Sheet
    chains: dict[int, Chains] = field(default_factory=dict)


@dataclass(eq=False)
class _Model:
    step: Step
    training: _Training
    site: Site
    states: dict[int, State]  # by block
    other: "_Model | None" = None  # the last one that had to leave out other partners

    def serving(self, step: Step) -> "_Model":
        """Itself, or the like of it, with the models without partners that `step` calls for."""
        if set(step.without) <= set(self.step.without):
            return self
        if self.other is None or self.other.step.without != step.without:
            site = with_reduced(self.site, self.training.plan, step, self.training.sheet)
            self.other = _Model(step, self.training, site, {})
        return self.other


class Replay:
    """Keeps the run's design on a device, with any model that it had to fit."""

    def __init__(self, run: Run, options: Options, device: torch.device) -> None:
        self.run, self.options, self.device = run, options, device
        self._job = run.job(Resources(device))
        sheet, sites = self._job.on(device)
        self._main = _Training(run.plan, sheet)
        self._blocks = [block.to(device) for block in run.blocks]
        self._sample = SampledRows(run.plan.variables, run.plan.settled)
        self._models: dict[int, _Model] = {}  # by column
        for place, (step, site) in enumerate(zip(run.plan.steps, sites, strict=True)):
            states = {block.first: block.models[place] for block in self._blocks if block.models}
            self._models |= dict.fromkeys(step.targets, _Model(step, self._main, site, states))

    def fill(self, settled: Settled, sweeps: int, seed: int) -> Run:
        """A run that holds the new rows' values, and no models or traces."""
        plan, rules = self.run.plan, self.run.plan.rules
        is_open = {
            column: cells
            for column, values in enumerate(settled.values)
            if column not in rules.derived and (cells := values == torch.inf).any()
        }
        per_row = sum(is_open.values(), start=torch.zeros(settled.rows, dtype=torch.int16))
        if alone := bool(per_row.max() <= 1):
            sweeps = 1  # each gap's predictors are all known
        # Rows that come one at a time must not all get the same random numbers.
        first = int((per_row > 0).byte().argmax())
        cells_of_first = (values[first : first + 1].nan_to_num() for values in settled.values)
        salt = zlib.crc32(b"".join(cell.numpy().tobytes() for cell in cells_of_first))
        with running_on(self.device):
            needed = {column: self._model(column, int(at.sum())) for column, at in is_open.items()}
            models = self._in_order(needed, settled, alone)
            sheets = {
                training: self._sheet(settled, training.plan)
                for training in dict.fromkeys([model.training for model in models] or [self._main])
            }
            blocks = []
            for block in self._blocks:
                job = replace(self._job, seed=seed)
                generator = job.generator(self.device, block.first, _FILLING, salt)
                blocks.append(self._filled(block, models, sheets, sweeps, generator))
        return replace(self.run, plan=self._plan(plan, settled, models), blocks=tuple(blocks))

    def model_of(self, column: int) -> tuple[Step, View, State]:
        """The column's step, with its view of the run's table and its state in the first block."""
        with running_on(self.device):
            model = self._model(column, 1)
            return model.step, *self._fitted(model, self._blocks[0], set())

    def _in_order(self, needed: dict[int, _Model], settled: Settled, alone: bool) -> list[_Model]:
        """The columns' models in the run's order, but with the partners of these rows in a row."""
        plan, by_step = self.run.plan, {model.step.targets: model for model in needed.values()}
        predictors = {
            column: [model.training.plan.terms[term] for term in model.step.terms]
            for column, model in needed.items()
        }
        partners = [] if alone else find_partners(predictors, self._sample, settled)
        ranks: dict[Targets, tuple[int, ...]] = {
            step.targets: (place,) for place, step in enumerate(plan.steps)
        }
        for group in partners:
            last = max(ranks.get((column,), (-1,)) for column in group)
            ranks |= {(column,): (*last, group[0], at) for at, column in enumerate(group)}
        order = in_rule_order(by_step, plan.rules, lambda targets: ranks.get(targets, ()))
        steps = leaving_out([by_step[one].step for one in order], partners, settled, plan.rules)
        return [by_step[step.targets].serving(step) for step in steps]

    def _filled(
        self,
        block: BlockState,
        models: list[_Model],
        sheets: dict[_Training, Sheet],
        sweeps: int,
        generator: torch.Generator,
    ) -> BlockState:
        chains = {training: Chains(sheet, block.count) for training, sheet in sheets.items()}
        shifts = block_shifts(self.run.plan, block, self.device)
        notes: set[tuple[int, str]] = set()
        visits = [(model, *self._fitted(model, block, notes)) for model in models]
        sheet = next(iter(sheets.values()))
        needed = models_of_gaps([model.step for model in models], sheet.values, sheet.rules)
        for sweep in range(sweeps + 1):
            for own in chains.values():
                own.redrawn.clear()
            for (model, view, state), wanted in zip(visits, needed, strict=True):
                own = chains[model.training]
                if sweep:
                    fill(model.step, view, state, wanted, own, shifts, generator)
                else:
                    start(own, [model.site], generator)
                for other in (other for other in chains.values() if other is not own):
                    for column in (column for column in model.step.targets if column in own.drawn):
                        other.assign(column, own.drawn[column])
        done = next(iter(chains.values()))
        return BlockState(
            block.first, block.count, values=done.values, notes=frozenset(notes),
            unmet=frozenset(unmet(done)),
        )  # fmt: skip

    def _fitted(
        self, model: _Model, block: BlockState, notes: set[tuple[int, str]]
    ) -> tuple[View, State]:
        training, first = model.training, block.first
        if first not in training.chains:
            training.chains[first] = Chains(training.sheet, block.count, block.drawn)
        view = View(model.site, training.chains[first], notes)
        state = model.states.get(first, {})
        if lacking := unfitted(model.step, state):
            generator = self._job.generator(self.device, first, _FITTING, model.step.targets[0])
            model.states[first] = fit(model.step, view, state, lacking, generator)
        return view, model.states[first]

    def _model(self, column: int, gaps: int) -> _Model:
        if column not in self._models:
            reserve, training = self._reserve
            step = reserve.step(column, gaps)
            site = build_site(reserve.plan, step, training.sheet)
            self._models[column] = _Model(step, training, site, {})
        return self._models[column]

    @cached_property
    def _reserve(self) -> tuple[Reserve, _Training]:
        reserve = Reserve(self.run.plan, self.options)
        if reserve.plan.terms == self.run.plan.terms:
            return reserve, self._main
        return reserve, _Training(reserve.plan, self._sheet(reserve.plan.settled, reserve.plan))

    def _sheet(self, settled: Settled, plan: Plan) -> Sheet:
        job = replace(self._job, plan=replace(plan, settled=settled, steps=[]), _prepared={})
        return job.on(self.device)[0]

    def _plan(self, plan: Plan, settled: Settled, models: list[_Model]) -> Plan:
        """What was done to the new rows, with the reserve's terms after the run's."""
        terms, steps = plan.terms, []
        for model in models:
            step = model.step
            if model.training is not self._main:
                terms = [*plan.terms, *model.training.plan.terms]
                step = replace(step, terms=tuple(len(plan.terms) + term for term in step.terms))
            steps.append(step)
        return replace(plan, settled=settled, terms=terms, steps=steps)
