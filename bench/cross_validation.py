"""`gi.cross_validate` beside a scikit-learn loop, and its AUC for an outcome of pure noise.

python -m bench.cross_validation speed [--rows 42756] [--device cuda]
python -m bench.cross_validation noise [--replicates 20]
"""

import argparse
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.naive_bayes import BernoulliNB

import gpuimpute as gi
from bench.machine import describe_machine
from bench.options import add_run_options, default_threads, positive
from bench.report import Row, Target, exit_code, write_report
from bench.timing import timed

M, FOLDS, SWEEPS = 8, 10, 5
_TUNED: dict[str, Any] = {
    "Cs": 8,
    "cv": 3,
    "scoring": "neg_log_loss",
    "use_legacy_attributes": False,
}
# By our model: its repeats, the folds of the peer that are timed, and the peer's forms.
RACES: dict[str, tuple[int, int, dict[str, Any]]] = {
    "logistic": (
        15,
        10,
        {
            s: LogisticRegression(C=100, solver=s, max_iter=1000)
            for s in ("lbfgs", "newton-cholesky")
        },
    ),
    "ridge": (1, 1, {"tuned": LogisticRegressionCV(l1_ratios=(0,), max_iter=1000, **_TUNED)}),
    "naive_bayes": (15, 10, {"Bernoulli": BernoulliNB()}),
}


def peer_loop(model: Any, x: np.ndarray, y: np.ndarray, folds: int) -> float:
    """The mean AUC of the first folds in one copy."""
    splits = list(StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(x, y))[:folds]
    shares = ((model.fit(x[fit], y[fit]).predict_proba(x[held]), held) for fit, held in splits)
    return float(np.mean([roc_auc_score(y[held], own[:, 1]) for own, held in shares]))


def speed(rows: int, device: str, threads: int) -> list[Row]:
    """Our time includes imputing again without the outcome, and every score in the table."""
    frame = gi.datasets.narhs(rows).frame
    small = gi.impute(frame[:3000], M, 1, 0, device)
    gi.cross_validate(small, "hiv", list(RACES), folds=2)  # loads the compiled kernels
    imp, known = gi.impute(frame, M, SWEEPS, 0, device), frame["hiv"].notna()
    again = timed(lambda: imp.without(["hiv"]))[1].seconds(threads, device)
    copy = imp.complete(0)[known].drop(columns=["hiv", "zone"])
    x = pd.get_dummies(copy, drop_first=True).to_numpy(float)
    x, y = (x - x.mean(0)) / x.std(0), (frame["hiv"][known] == "positive").to_numpy()
    results: list[Row] = []
    for name, (repeats, folds, peers) in RACES.items():
        run = partial(gi.cross_validate, imp, "hiv", name, folds=FOLDS, repeats=repeats, seed=0)
        table, timing = timed(lambda: run().table)  # noqa: B023
        ours, fits = timing.seconds(threads, device) + again, repeats * FOLDS * M
        for label, peer in peers.items():
            auc, theirs = timed(partial(peer_loop, peer, x, y, folds))
            seconds = theirs.seconds(threads) * fits / folds
            results.append(
                {
                    "model": name,
                    "fits": fits,
                    "ours s": ours,
                    "of which imputing s": again,
                    "our AUC": table["auc"].item(),
                    "peer": label,
                    "peer fits timed": folds,
                    "peer s": seconds,
                    "peer AUC": auc,
                    "ratio": seconds / ours,
                }
            )
    return results


def noise(replicates: int, device: str) -> list[Row]:
    """300 rows, 10% positive, and eight predictors that are 60% missing."""
    models = ["logistic", "ridge", "lasso", "elastic_net", "stepwise", "glmm", "naive_bayes"]
    trees = [gi.prediction.Forest(10, {}), gi.prediction.Boosting({"max_iter": [10]})]
    tables = []
    for seed in range(replicates):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(rng.normal(size=(300, 8))).add_prefix("x")
        frame = frame.mask(rng.random(frame.shape) < 0.6)
        frame = frame.assign(g=rng.choice(list("abcde"), 300), y=rng.permutation(300) < 30)
        imp = gi.impute(frame, 2, 10, seed, device, not_asked="impute")
        run = partial(gi.cross_validate, imp, "y", folds=2, inner_folds=2, seed=seed)
        leaked = run({"logistic, reimpute=False": "logistic"}, reimpute=False)
        fair = run([*models, *trees], [None, "up", "down", "smote"], groups="g")
        tables += [fair.table, leaked.table]
    table = pd.concat(tables)
    table["covered"] = (table["auc_low"] <= 0.5) & (table["auc_high"] >= 0.5)
    pairs = table.groupby(level=[0, 1], sort=False)
    # Among 36 SDs from a few tables each, one is far too small, so none counts below their pool.
    pooled = pairs["auc"].var().mean() ** 0.5
    return [
        {
            "model": model,
            "sampler": sampler,
            "mean AUC": own["auc"].mean(),
            "SD": own["auc"].std(),
            "z": (own["auc"].mean() - 0.5) * replicates**0.5 / max(own["auc"].std(), pooled),
            "coverage": own["covered"].mean(),
        }
        for (model, sampler), own in pairs
    ]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["speed", "noise"])
    parser.add_argument("--rows", type=positive, default=42_756)
    parser.add_argument("--replicates", type=positive, default=20)
    add_run_options(parser, time_limit=600)
    options = parser.parse_args(arguments)
    threads = options.threads or default_threads(options.device)
    torch.set_num_threads(threads)
    if options.study == "speed":
        table = speed(3_000 if options.quick else options.rows, options.device, threads)
        least = {name: min(r["ratio"] for r in table if r["model"] == name) for name in RACES}
        targets = [Target(name, r, 10 if name == "logistic" else 2) for name, r in least.items()]
    else:
        table = noise(3 if options.quick else options.replicates, options.device)
        worst = max(abs(row["z"]) for row in table if "reimpute" not in row["model"])
        targets = [Target("largest |z| of a mean AUC against 0.5", worst, at_most=3.2)]  # 5% in all
    machine = describe_machine(options.device, ["scikit-learn"])
    name = f"cross_validation_{options.study}"
    print(write_report(name, machine, {options.study: table}, targets, folder=options.output))
    return exit_code(targets)


if __name__ == "__main__":
    sys.exit(main())
