"""The study's tables and targets, from its stored repeats."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from bench.report import Target
from bench.validity.estimates import estimate, quantities
from bench.validity.imputers import COPIES, OURS, PEERS
from bench.validity.populations import Population
from bench.validity.scores import score
from bench.validity.store import Store

LOW, HIGH = 93, 97

Rows = list[dict[Any, Any]]


def summarise(
    store: Store, populations: Sequence[Population], repeats: Mapping[str, range]
) -> tuple[dict[str, Rows], list[Target]]:
    truths = [estimate(population, [population.rows])[0, 0] for population in populations]

    def scored(library: str, own: range, copies: int | None = None) -> pd.DataFrame:
        kept = slice(copies and 1 + copies)
        parts = {}
        for one, truth in zip(populations, truths, strict=True):
            named, results = quantities(one), store.read(library, one, own)[:, kept]
            shares = named.kind.isin(["share", "cell"]).to_numpy()
            parts[one.name] = named.join(score(results, truth, shares))
        return pd.concat(parts, names=["population", None]).reset_index(0).reset_index(drop=True)

    whole = {library: scored(library, own) for library, own in repeats.items()}
    tables = {library: table.to_dict("records") for library, table in whole.items()}
    if OURS not in whole:
        return tables, []
    # Few repeats inflate the median absolute bias, so each library meets ours on its own samples.
    pairs = {
        library: (scored(library, own, COPIES), scored(OURS, own, COPIES))
        for library, own in repeats.items()
        if library != OURS
    }
    beside: Rows = [
        {"library": library, "repeats": len(repeats[library]), **_beside(*pair)}
        for library, pair in pairs.items()
    ]
    by_kind = [
        {"library": library, **table.bias.abs().groupby(table.kind).mean().to_dict()}
        for library, table in whole.items()
    ]
    targets = _coverage_targets(whole[OURS]) + [
        Target(
            f"median absolute bias, against {row['library']}",
            row["our median |bias|"],
            at_most=row["median |bias|"],
            unit="SE",
        )
        for row in beside
        if row["library"] in PEERS
    ]
    return {"On the same samples": beside, "Mean absolute bias": by_kind, **tables}, targets


def _beside(theirs: pd.DataFrame, ours: pd.DataFrame) -> dict[str, float]:
    def summary(table: pd.DataFrame) -> dict[str, float]:
        return {
            "median |bias|": table.bias.abs().median(),
            "worst |bias|": table.bias.abs().max(),
            "mean coverage": table.coverage.mean(),
            "median width": table.width.median(),
        }

    return summary(theirs) | {f"our {name}": value for name, value in summary(ours).items()}


def _coverage_targets(table: pd.DataFrame) -> list[Target]:
    inside = (
        table[["coverage", "coverage without gaps"]]
        .round(6)
        .apply(pd.Series.between, args=(LOW, HIGH))
    )
    share, without_gaps = 100 * inside.mean()
    name = f"quantities covered {LOW} to {HIGH}% of the time"
    return [Target(name, share, at_least=90, unit="%", note=f"{without_gaps:.0f}% without gaps")]
