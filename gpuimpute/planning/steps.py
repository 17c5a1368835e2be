"""Each column's method, and the order of visits."""

import heapq
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any

from gpuimpute import methods
from gpuimpute.design.operator import MOST_DENSE_LEVELS
from gpuimpute.design.rules import Rules
from gpuimpute.design.terms import Term
from gpuimpute.errors import InputError, listed, unknown_name
from gpuimpute.methods.base import Method, Task
from gpuimpute.methods.estimators import is_estimator
from gpuimpute.planning.plan import Step
from gpuimpute.table.variable import Kind

# A multinomial Hessian costs rows × coefficients², which is too slow beyond this many.
MOST_MULTINOMIAL = 1500

Targets = tuple[int, ...]


def as_method(given: Any) -> Method:
    if isinstance(given, str):
        if given not in methods.BY_NAME:
            raise unknown_name("method", given, methods.BY_NAME, "methods")
        return methods.BY_NAME[given]()
    if isinstance(given, type) and issubclass(given, Method):
        return given()
    if is_estimator(given):
        return methods.estimator(given)
    if not isinstance(given, Method):
        raise InputError(
            f"{given!r} is not a method. Use a name, an object from gi.methods, or an instance of "
            "a scikit-learn estimator."
        )
    return given


def choose_method(task: Task, own: Any, for_all: Any, notes: list[str]) -> Method:
    """The column's own method, else the one for all columns if it suits, else the default."""
    kind, name = task.variable.kind, task.variable.name
    method = None if own is None and for_all is None else as_method(for_all if own is None else own)
    if method and kind not in method.kinds:
        if own is not None:
            suited = listed(sorted(suited.value for suited in method.kinds))
            raise InputError(
                f"Method {method.name!r} is for {suited} columns, and {name!r} is {kind.value}. "
                "Choose another method, or change the column's kind in kinds=."
            )
        notes.append(f"{method.name!r} is not for {kind.value} columns, so it has the default")
        method = None
    if task.outcome.min() == task.outcome.max():
        notes.append("all answers are the same")
        return methods.Sample()
    method = method or _default(task, notes)
    method.check(task)
    return method


def _default(task: Task, notes: list[str]) -> Method:
    if task.variable.kind is Kind.CONTINUOUS:
        return methods.PMM()
    if task.variable.kind is Kind.BINARY and task.levels == 2:
        return methods.Logistic()
    if task.variable.kind is Kind.ORDINAL:
        return methods.Ordinal()
    if task.levels == 2 or methods.Multinomial().parameters(task) <= MOST_MULTINOMIAL:
        return methods.Multinomial()
    notes.append(f"a multinomial model would need over {MOST_MULTINOMIAL:,} coefficients")
    return methods.Discriminant()


def order_steps(
    chosen: Mapping[int, Method],
    terms: Mapping[int, list[int]],
    gaps: Mapping[int, int],
    rules: Rules,
    design: Sequence[Term],
    barred: Callable[[int], set[int]],
    partners: Sequence[Sequence[int]],
) -> list[Step]:
    """Least missing first, but partners in a row, and each column after those that its rules read.

    A joint method takes its columns together, in one step for each depth of the rules. They share
    their predictors, so what is `barred` for one of them is left out for all.
    """
    depth: dict[int, int] = {}
    blocks: dict[object, list[int]] = {}
    distinct: list[Method] = []
    for column in rules.order:
        before = rules.comes_after(column)
        depth[column] = max((depth[other] + (other in chosen) for other in before), default=0)
        method = chosen.get(column)
        if method and method.joint and method not in distinct:
            distinct.append(method)
        key: Hashable = column
        if method and method.joint:
            model = _model_of(column, terms[column], rules, design) if method.one_model else None
            key = (distinct.index(method), depth[column], model)
        blocks.setdefault(key, []).append(column)
    last_partner = {column: group[-1] for group in partners for column in group}

    def rank(block: Targets) -> tuple[int, ...]:
        last = last_partner.get(block[0], block[0]) if len(block) == 1 else block[0]
        own = sum(gaps.get(column, 0) for column in block)
        return max(own, gaps.get(last, 0)), last, own

    steps: list[Step] = []
    ordered = (tuple(sorted(block)) for block in blocks.values())
    for block in in_rule_order((one for one in ordered if one[0] in chosen), rules, rank):
        used = {term for column in block for term in terms[column]}
        if len(block) > 1:
            unwanted = set().union(*map(barred, block))
            used = {term for term in used if not design[term].formula.sources & unwanted}
        steps.append(Step(block, chosen[block[0]], tuple(sorted(used))))
    return steps


def in_rule_order(
    blocks: Iterable[Targets], rules: Rules, rank: Callable[[Targets], tuple[int, ...]]
) -> Iterator[Targets]:
    """The blocks by their rank, but each after those whose columns its rules read."""
    given = set(blocks)
    block_of: dict[int, Targets] = {column: (column,) for column in range(rules.width)}
    block_of |= {column: block for block in given for column in block}
    sorter = TopologicalSorter(
        {
            block: {block_of[other] for column in block for other in rules.comes_after(column)}
            for block in block_of.values()
        }
    )
    sorter.prepare()
    ready: list[tuple[tuple[int, ...], Targets]] = []
    while sorter.is_active():
        for block in sorter.get_ready():
            heapq.heappush(ready, (rank(block) if block in given else (), block))
        _, block = heapq.heappop(ready)
        sorter.done(block)
        if block in given:
            yield block


def _model_of(column: int, terms: list[int], rules: Rules, design: Sequence[Term]) -> Hashable:
    """Equal for columns that one joint model can hold without breaking any one's predictors."""
    many_levels = any(term.column == column and term.levels > MOST_DENSE_LEVELS for term in design)
    if many_levels or rules.may_be_empty(column) or column in rules.ask_if:
        return column
    plain = {design[term].column for term in terms} | {column}
    return frozenset(plain), tuple(term for term in terms if design[term].column is None)
