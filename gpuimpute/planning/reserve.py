"""Steps for the columns that had no gap to draw, in case new rows have one."""

from collections import defaultdict
from dataclasses import replace

from gpuimpute.planning.build import choose_methods
from gpuimpute.planning.options import Options
from gpuimpute.planning.plan import Plan, Step
from gpuimpute.planning.predictors import Predictors
from gpuimpute.table.variable import Kind


class Reserve:
    """Terms are chosen for all such columns at once, so no model depends on which are needed."""

    def __init__(self, plan: Plan, options: Options) -> None:
        taken = {*plan.targets, *plan.rules.derived}
        columns = [
            place
            for place, variable in enumerate(plan.variables)
            if variable.kind is not Kind.CARRY and place not in taken
        ]
        self.notes: dict[int, list[str]] = defaultdict(list)
        self._predictors = Predictors(plan.variables, plan.rules, plan.settled, options)
        self._terms = self._predictors.choose(columns, self.notes)
        if self._predictors.grouping:
            _ = self._predictors.grouping.factor  # the design is built before any step is chosen
        self.plan = replace(plan, terms=self._predictors.terms, steps=[])

    def step(self, column: int, gaps: int) -> Step:
        terms = list(self._terms[column])
        chosen = choose_methods(self._predictors, {column: terms}, {column: gaps}, self.notes)
        return Step((column,), chosen[column], tuple(terms))
