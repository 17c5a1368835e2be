"""Additive regression on splines."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gpuimpute.design.splines import CUBIC, MOST_DF
from gpuimpute.errors import InputError
from gpuimpute.methods.base import State, require_count, require_flag
from gpuimpute.methods.guessing import MayGuess
from gpuimpute.methods.pmm import PMM
from gpuimpute.methods.regression import Regression
from gpuimpute.methods.view import Gaps, View
from gpuimpute.table.variable import Kind


@dataclass(frozen=True, kw_only=True)
class Spline(PMM, MayGuess):
    """Predictive mean matching on Σ_j f_j(x_j), with a cubic spline f_j for each numeric column.

    The planner tunes each spline's knots on the observed rows, unless `df` fixes their number.
    A `natural` spline is linear beyond its outer knots.
    """

    name = "spline"
    kinds = frozenset({Kind.CONTINUOUS})

    natural: bool = True
    df: int | None = None

    def __post_init__(self) -> None:
        PMM.__post_init__(self)
        MayGuess.__post_init__(self)
        require_flag("natural", self.natural)
        if self.df is not None:
            require_count("df", self.df, 1 if self.natural else CUBIC)
            if self.df > MOST_DF:
                raise InputError(f"df must be at most {MOST_DF}, not {self.df}.")

    def draw_column(
        self, view: View, state: State, gaps: Gaps, generator: torch.Generator
    ) -> Tensor:
        if self.single:
            return Regression(prior_sd=self.prior_sd).draw_column(view, state, gaps, generator)
        return super().draw_column(view, state, gaps, generator)
