"""A bounded sample of a table's rows, with its predictors as plain numbers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from gpuimpute.design.formulas import Formula, Steps
from gpuimpute.design.knots import MOST_LEVELS, design_columns
from gpuimpute.design.rules import Settled
from gpuimpute.design.splines import Piecewise
from gpuimpute.design.terms import Term, moments
from gpuimpute.table.variable import Kind, Variable

MOST_ROWS = 2000
MOST_INDICATORS = 8  # of a nominal predictor's levels
MOST_OUTCOMES = 4  # of a nominal target's levels
LEAST_COUNT = 20  # rows, of such a level
BEND_QUANTILES = (0.05, 0.35, 0.65, 0.95)  # the usual places of four knots
_BEND = ((0.0, 0.0, 0.0), (0.0, 0.0, 1.0), (1.0, 2.0, 0.0))  # flat, a parabola, then straight


@dataclass(frozen=True, eq=False)
class Feature:
    """A column as one number: its value, its rank, or whether it has one nominal level."""

    name: str
    formula: Formula
    centre: float
    values: np.ndarray  # standardised in the sample, and zero in its gaps
    bends: tuple[tuple[Formula, np.ndarray], ...] = ()  # each with its values, less their line


class SampledRows:
    """The same rows for all targets, so that each predictor is prepared once."""

    def __init__(self, variables: Sequence[Variable], settled: Settled) -> None:
        self.variables, self.settled = variables, settled
        self.rows = torch.arange(settled.rows)
        if settled.rows > MOST_ROWS:
            drawn = np.random.default_rng(0).choice(settled.rows, MOST_ROWS, replace=False)
            self.rows = torch.from_numpy(np.sort(drawn))
        self._values: dict[int, Tensor] = {}
        self._columns: dict[Term, np.ndarray] = {}
        self._features: dict[int, list[Feature]] = {}

    def read(self, column: int) -> Tensor:
        if column not in self._values:
            self._values[column] = self.settled.values[column][self.rows].double()
        return self._values[column]

    def answered(self, target: int) -> np.ndarray:
        """The places in the sample that the target's model learns from."""
        return self.settled.fit_rows(target)[self.rows].numpy().nonzero()[0]

    def outcomes(self, target: int, answered: np.ndarray) -> np.ndarray:
        """[outcomes, rows]: a standardised number, a rank from 0 to 1, or level indicators."""
        answers, kind = self.read(target).numpy()[answered], self.variables[target].kind
        if answers.min() == answers.max():
            return np.empty((0, len(answers)))
        if kind is Kind.CONTINUOUS:
            return _standardised(answers)[1][None]
        if kind is Kind.NOMINAL:
            return (answers == _common_levels(answers)[:MOST_OUTCOMES, None]).astype(float)
        return (answers - answers.min())[None] / np.ptp(answers)

    def design(self, terms: Sequence[Term]) -> np.ndarray:
        """[columns, rows]: the constant and the terms, less factors of very many levels."""
        dense = [term for term in terms if term.levels <= MOST_LEVELS]
        for term in dense:
            if term not in self._columns:
                self._columns[term] = design_columns(term, self.read)
        return np.vstack([np.ones(len(self.rows)), *map(self._columns.__getitem__, dense)])

    def features(self, terms: Sequence[Term]) -> list[Feature]:
        """Those of the terms that are plain columns."""
        plain = {term.column: term.formula for term in terms if term.column is not None}
        for column in plain.keys() - self._features.keys():
            self._features[column] = list(self._features_of(column, plain[column]))
        return [feature for column in plain for feature in self._features[column]]

    def main_effects(self, terms: Iterable[Term]) -> dict[int, list[np.ndarray]]:
        """By column: its features' values, or its normal scores if it predicts by those."""
        found = {}
        for term in {id(term): term for term in terms}.values():
            column = min(term.formula.sources, default=0)
            if term.column is not None:
                found[column] = [feature.values for feature in self.features([term])]
            elif isinstance(term.formula, Steps) and term.name == str(self.variables[column].name):
                found[column] = [_standardised(term.formula.evaluate(self.read).numpy())[1]]
        return found

    def _features_of(self, column: int, formula: Formula) -> Iterator[Feature]:
        variable, values = self.variables[column], self.read(column).numpy()
        if variable.kind is Kind.NOMINAL:
            for level in map(int, _common_levels(values)[:MOST_INDICATORS]):
                has = Steps(formula, (level - 0.5, level + 0.5), (0.0, 1.0, 0.0))
                standard = _standardised(np.where(np.isfinite(values), values == level, np.nan))
                yield Feature(f"{variable.name} == {variable.labels[level]!r}", has, *standard)
            return
        centre, line = _standardised(values)
        if line.any():
            bends = self._bends(formula, values, line) if variable.kind is Kind.CONTINUOUS else ()
            yield Feature(str(variable.name), formula, centre, line, tuple(bends))

    def _bends(
        self, number: Formula, values: np.ndarray, line: np.ndarray
    ) -> Iterator[tuple[Formula, np.ndarray]]:
        """With the line, a quadratic spline with straight tails."""
        ordered = np.sort(values[np.isfinite(values)])
        for edges in pairwise(float(ordered[int(at * len(ordered))]) for at in BEND_QUANTILES):
            if edges[0] < edges[1]:
                bend = Piecewise(number, edges, _BEND)
                bent = _standardised(bend.evaluate(self.read).numpy())[1]
                yield bend, bent - line * (line @ bent) / (line @ line)


def _standardised(values: np.ndarray) -> tuple[float, np.ndarray]:
    """The mean, and z-scores that are zero in the gaps."""
    centre, scale = moments(torch.from_numpy(values))
    return centre, np.where(np.isfinite(values), (values - centre) / (scale or 1), 0)


def _common_levels(codes: np.ndarray) -> np.ndarray:
    """Commonest first, and only those with enough rows both in and out of them."""
    levels, counts = np.unique(codes[np.isfinite(codes)], return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return levels[order[np.minimum(counts, counts.sum() - counts)[order] >= LEAST_COUNT]]
