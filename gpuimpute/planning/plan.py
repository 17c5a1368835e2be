"""A validated plan: everything that the sampler needs, as tensors and plain values."""

from dataclasses import dataclass, replace

from torch import Tensor

from gpuimpute.design.rules import Rules, Settled
from gpuimpute.design.terms import Term
from gpuimpute.methods import Method
from gpuimpute.table.variable import Variable


@dataclass(frozen=True)
class Step:
    """One visit of a sweep."""

    targets: tuple[int, ...]  # columns, by place in the table
    method: Method
    terms: tuple[int, ...]  # predictors, by place in the plan's terms; 0 is the intercept
    # Sets of later columns, for each of which it has a further model that leaves them out.
    without: tuple[tuple[int, ...], ...] = ()


@dataclass(frozen=True, eq=False)
class Plan:
    variables: list[Variable]
    rules: Rules
    settled: Settled
    terms: list[Term]
    steps: list[Step]  # in visit order
    shifts: dict[int, Tensor]  # by column: [m or 1, 1] for numbers, [m or 1, labels] for levels
    returned: frozenset[int]  # columns that come back filled; other gaps are filled only inside
    notes: dict[int, list[str]]
    rule_options: dict[str, dict]  # the rules in force, as options of `impute`

    @property
    def targets(self) -> list[int]:
        """The columns that are drawn, in visit order."""
        return [column for step in self.steps for column in step.targets]

    @property
    def direct(self) -> bool:
        """Whether one sweep gives finished draws, so that there is no chain to converge."""
        alone = len(self.steps) == 1 and not self.settled.requirements
        return not self.steps or (alone and self.steps[0].method.memoryless)

    @property
    def rules_in_use(self) -> Rules:
        """The rules, less the lookups between complete columns, which serve only new rows."""
        rules, settled = self.rules, self.settled

        def has_gaps(column: int) -> bool:
            filled = column in settled.unfit and settled.unfit[column].any()
            return bool(filled or not settled.values[column].isfinite().all())

        idle = {at for at in rules.lookups if not any(map(has_gaps, {at, *rules.parents(at)}))}
        derived = {at: formula for at, formula in rules.derived.items() if at not in idle}
        return replace(rules, derived=derived, lookups=rules.lookups - idle)
