"""From a formula to design columns, for completed copies and for new rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations
from math import prod

import numpy as np
import pandas as pd

from gpuimpute.analysis.copies import Copies, combine
from gpuimpute.analysis.factors import Columns, Factor
from gpuimpute.analysis.formula import Expression, Formula
from gpuimpute.errors import InputError

INTERCEPT = "Intercept"
MOST_COEFFICIENTS = 5_000

Values = Mapping[Expression, Copies]


@dataclass(frozen=True)
class _Product:
    """Design columns that multiply some factors, each as it is or through a coding matrix."""

    term: str
    parts: list[tuple[Expression, np.ndarray | None]]
    names: list[str]

    def multiply(self, *values: np.ndarray) -> np.ndarray:
        def cross(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            shape = (*left.shape[:-1], left.shape[-1] * right.shape[-1])
            return (right[..., None] * left[..., None, :]).reshape(shape)

        pairs = zip(self.parts, values, strict=True)
        return reduce(cross, (x if c is None else c.take(x, axis=0) for (_, c), x in pairs))


@dataclass(frozen=True)
class Terms:
    """The right side of a formula, with its levels, knots and centres fixed.

    The intercept, if there is one, comes first.
    """

    formula: Formula
    factors: dict[Expression, Factor]
    products: list[_Product]

    @classmethod
    def learn(cls, formula: Formula, columns: Columns) -> tuple["Terms", Values]:
        """The terms and their factors' values, from columns with no empty cell."""
        learnt = {each: Factor.learn(each, columns) for each in formula.predictors}
        factors = {each: factor for each, (factor, _) in learnt.items()}
        terms = cls(formula, factors, list(_products(formula, factors)))
        return terms, {each: values for each, (_, values) in learnt.items()}

    @cached_property
    def names(self) -> list[str]:
        names = [name for product in self.products for name in product.names]
        return [INTERCEPT] * self.formula.intercept + names

    @cached_property
    def owners(self) -> list[str]:
        """The term that each design column belongs to."""
        terms = [product.term for product in self.products for _ in product.names]
        return [INTERCEPT] * self.formula.intercept + terms

    def matrix(self, frame: pd.DataFrame) -> np.ndarray:
        """The design of any rows: float64 [rows, len(names)]."""
        values = {each: Copies.alike(f.of_rows(frame), 1) for each, f in self.factors.items()}
        ones = np.ones((len(frame), int(self.formula.intercept)))
        return np.hstack([ones, *(piece.first for piece in self.pieces(values))])

    def offset(self, frame: pd.DataFrame) -> np.ndarray:
        """The sum of the formula's `offset(...)` terms: [rows]."""
        parts = (self.factors[each].of_rows(frame)[:, 0] for each in self.formula.offsets)
        return sum(parts, np.zeros(len(frame)))

    def pieces(self, values: Values) -> Iterator[Copies]:
        """The design after the intercept, a few columns at a time."""
        for product in self.products:
            yield combine(product.multiply, *(values[each] for each, _ in product.parts))


def _products(formula: Formula, factors: Mapping[Expression, Factor]) -> Iterator[_Product]:
    spanned: set[frozenset[Expression]] = {frozenset()} if formula.intercept else set()
    width = 0
    for term in formula.terms:
        label = ":".join(each.label for each in term)
        if width + prod(factors[each].width for each in term) > MOST_COEFFICIENTS:
            raise InputError(
                f"The term {label!r} takes the model past {MOST_COEFFICIENTS:,} coefficients. "
                "Merge its levels or take it out of the formula."
            )
        numeric = frozenset(each for each in term if factors[each].levels is None)
        for reduced in _codings([each for each in term if each not in numeric], numeric, spanned):
            parts: list[tuple[Expression, np.ndarray | None]] = []
            names = [""]
            for each in term:
                if each in numeric:
                    coding, own = None, [each.label + field for field in factors[each].fields]
                elif each in reduced:
                    coding, own = factors[each].coding(reduced[each])
                else:
                    continue
                names = [f"{left}:{right}" if parts else right for right in own for left in names]
                parts.append((each, coding))
            width += len(names)
            yield _Product(label, parts, names)


def _codings(
    categorical: list[Expression], numeric: frozenset[Expression], spanned: set[frozenset]
) -> list[dict[Expression, bool]]:
    """Products that span what a term adds to those before it: whether each factor drops a level.

    A term spans the contrasts of every subset of its categorical factors. Two new subsets that
    differ in one factor are the same as that factor with all of its levels.
    """
    codings: list[dict[Expression, bool]] = []
    for size in range(len(categorical) + 1):
        for subset in combinations(categorical, size):
            if numeric.union(subset) in spanned:
                continue
            spanned.add(numeric.union(subset))
            _merge(codings, dict.fromkeys(subset, True))
    return codings


def _merge(codings: list[dict[Expression, bool]], coding: dict[Expression, bool]) -> None:
    for each in [each for each, reduced in coding.items() if reduced][::-1]:
        rest = {other: reduced for other, reduced in coding.items() if other != each}
        if rest in codings:
            codings.remove(rest)
            _merge(codings, coding | {each: False})
            return
    codings.append(coding)
