"""A pooled mixed model: variance components, the groups' effects, and predictions."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn

import numpy as np
import pandas as pd
import torch

from gpuimpute.analysis.fitted import PooledFit
from gpuimpute.analysis.joint_tests import JointTest
from gpuimpute.analysis.mixed.groups import Groups
from gpuimpute.analysis.pooled import Pooled
from gpuimpute.analysis.predictions import prediction_labels, rows_to_predict
from gpuimpute.analysis.terms import INTERCEPT
from gpuimpute.errors import InputError, unknown_name
from gpuimpute.models.families import Binomial, Multinomial
from gpuimpute.models.mixed.result import MixedFit
from gpuimpute.plotting import BLUE, GREY, new_figure, plain
from gpuimpute_kernels.block import Block

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_LABELS = 80


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class PooledMixed(PooledFit):
    """`table` holds the fixed effects. Variances are means over the copies."""

    groups: list[Groups]
    fit: MixedFit  # on the solver's scale, with one chain if the copies agree
    icc: pd.Series  # each grouping's share of the variance that the fixed effects leave

    @property
    def converged(self) -> bool:
        return bool(self.fit.converged.all())

    @property
    def singular(self) -> bool:
        """Whether a variance is 0 or a correlation is ±1, in any copy."""
        return bool(self.fit.singular.any())

    @property
    def log_likelihood(self) -> float:
        """The mean over the copies; the restricted one under REML, and NaN from NUTS or SVI."""
        return float(self.fit.log_likelihood.mean())

    @property
    def sigma(self) -> float | None:
        """The residual SD of a linear model."""
        return (
            float(self.fit.scale.square().mean().sqrt()) if self.fit.family.has_dispersion else None
        )

    @cached_property
    def random_covariance(self) -> dict[str, pd.DataFrame]:
        """The covariance matrix of one group's effects, by grouping."""
        return {
            groups.name: pd.DataFrame(variance.mean(0).cpu().numpy(), *[self._names(groups)] * 2)
            for groups, variance in zip(self.groups, self.fit.variances, strict=True)
        }

    @cached_property
    def random_sd(self) -> pd.Series:
        """Indexed by grouping for an intercept, and as in "age | state" for any other effect."""
        sds = {
            _label(term, name): float(np.sqrt(variance))
            for name, matrix in self.random_covariance.items()
            for term, variance in zip(matrix.index, np.diag(matrix), strict=True)
        }
        return pd.Series(sds, name="sd")

    @cached_property
    def random_effects(self) -> pd.DataFrame:
        """Each group's effects with 95% intervals, indexed by the group's label."""
        return self.group_effects()

    def group_effects(self, level: float = 0.95) -> pd.DataFrame:
        """`random_effects` with intervals of any level. They take the variances as known."""
        tables = []
        for groups, *moments in zip(
            self.groups, self.fit.effects, self.fit.effect_sds, strict=True
        ):
            means, sds = (x.expand(self.m, -1, -1).mT.flatten(1).cpu().numpy() for x in moments)
            names, labels = self._names(groups), groups.levels
            if labels.nlevels > 1:
                labels = pd.Index([":".join(map(str, label)) for label in labels])
            index = labels[np.tile(np.arange(len(labels)), len(names))].rename("group")
            table = Pooled(index, means, sds**2, standing=self.standing).summary(level)
            table = table[["estimate", "std_error", "conf_low", "conf_high"]]
            tables.append(table.assign(grouping=groups.name, term=np.repeat(names, len(labels))))
        return pd.concat(tables)

    def caterpillar(self, grouping: str | None = None, level: float = 0.95) -> "Figure":
        """The groups' effects in rising order with their intervals, a panel for each term."""
        table = self.group_effects(level)
        if grouping is not None:
            if grouping not in self.random_covariance:
                raise unknown_name("grouping", grouping, self.random_covariance)
            table = table[table.grouping == grouping]
        panels = list(table.groupby(["grouping", "term"], sort=False))
        height = 1.5 + 0.14 * min(max(len(part) for _, part in panels), MOST_LABELS)
        figure, axes = new_figure(len(panels), across=3, size=(4.5, height))
        for panel, ((name, term), part) in zip(axes, panels, strict=True):
            part, places = part.sort_values("estimate"), np.arange(len(part))
            few = len(part) <= MOST_LABELS
            panel.axvline(0, color=GREY, linewidth=0.8)
            panel.hlines(places, part.conf_low, part.conf_high, color=BLUE, alpha=0.5, linewidth=1)
            panel.plot(part.estimate, places, "o", color=BLUE, markersize=3 if few else 1)
            if few:
                panel.set_yticks(places, [plain(label, 30) for label in part.index], fontsize=7)
            panel.set(xlabel=plain(term), ylabel=plain(name), ylim=(-1, len(part)))
        return figure

    def predict(self, rows: pd.DataFrame) -> pd.DataFrame:  # type: ignore[override]
        """Expected values or probabilities, with a line for each level if there are several.

        Where `new_group` is true, the row's group is new or not given, and the estimate is the
        average over the population of groups.
        """
        rows, model, device = rows_to_predict(rows), self.model, self.fit.scale.device
        design = model.design(rows)
        block = Block(torch.tensor(design, device=device), design.shape[1])
        offset = torch.tensor(model.terms.offset(rows), device=device)
        groupings = [groups.of_rows(rows, device) for groups in self.groups]
        means = self.fit.predict(block, groupings, offset).mean(0).cpu().numpy()
        new = torch.cat([grouping.codes < 0 for grouping in groupings]).any(0).cpu().numpy()
        means = means[1:] if isinstance(self.fit.family, Binomial) else means
        columns = {"estimate": means.T.ravel(), "new_group": new.repeat(len(means))}
        return pd.DataFrame(columns, prediction_labels(model.outcome, rows.index))

    def compare(self, reduced: Pooled, method: str = "D1") -> JointTest:
        """Test the fixed effects that a nested model leaves out, by "D1" or "D2"."""
        if method not in ("D1", "D2"):
            raise InputError(f"Mixed models are compared by 'D1' or 'D2', not {method!r}.")
        return super().compare(reduced, method)

    def r_squared(self, adjusted: bool = False, level: float = 0.95) -> NoReturn:
        raise InputError("A mixed model has no single R². Its icc gives the groups' share.")

    def _names(self, groups: Groups) -> list[str]:
        levels = self.model.outcome.levels
        if levels is None or not isinstance(self.fit.family, Multinomial):
            return groups.terms
        return [f"{level}:{term}" for level in levels[1:] for term in groups.terms]

    def _shown(self) -> tuple[str, pd.DataFrame, list[str]]:
        lines = []
        for groups in self.groups:
            matrix = self.random_covariance[groups.name]
            sds = ", ".join(f"{term} {matrix.loc[term, term] ** 0.5:.4g}" for term in matrix.index)
            lines.append(f"SD among {len(groups.levels):,} groups of {groups.name}: {sds}.")
        if self.sigma is not None:
            lines.append(f"Residual SD: {self.sigma:.4g}.")
        title, table, notes = super()._shown()
        return title, table, [*lines, f"Fitted by {self.fit.method}.", *notes]


def _label(term: str, grouping: str) -> str:
    return grouping if term == INTERCEPT else f"{term} | {grouping}"
