"""Which predictors widen or narrow an ordinal target's answers, by score tests on a sample."""

import numpy as np
import torch

from gpuimpute.models.families import Ordinal
from gpuimpute.models.newton import find_mode
from gpuimpute.models.posterior import Batch, Posterior
from gpuimpute.models.scaled_ordinal import ScaledOrdinal
from gpuimpute_kernels.block import Block

PRECISION = 0.16  # of each parameter, so that neither collinearity nor separation stops the fit
TOLERANCE = 0.01


def spread_z(answers: np.ndarray, features: np.ndarray, index: np.ndarray) -> np.ndarray:
    """The z of each feature as the one term of the scale, in a proportional-odds model.

    `answers` [rows] are codes. `features` [features, rows] and `index` [rows] give the location.
    """
    _, codes, counts = np.unique(answers, return_inverse=True, return_counts=True)
    design = torch.from_numpy(np.vstack([features, index]).T)
    design = design - design.mean(0)  # no answer can measure a scale that all rows share
    outcome, count = torch.from_numpy(codes)[None].double(), design.shape[1]
    batch = Batch(Block(design, count), outcome, torch.ones_like(outcome))

    def model(family: Ordinal) -> Posterior:
        precision = design.new_full((count,), PRECISION)
        return Posterior(family, lambda: [batch], count, torch.arange(count), precision, PRECISION)

    plain, scaled = model(Ordinal(len(counts))), model(ScaledOrdinal(len(counts)))
    cuts = Ordinal(len(counts)).start(torch.from_numpy(counts / len(codes)))[1]
    zeros = design.new_zeros(1, count)
    mode = find_mode(plain, torch.cat([zeros, cuts[None]], dim=1), tolerance=TOLERANCE).theta
    theta = torch.cat([mode[:, :count], zeros, mode[:, count:]], dim=1)
    gradient, hessian = (
        scaled.evaluate(theta, False)[1][0].numpy(),
        scaled.hessian(theta)[0].numpy(),
    )
    tested, fitted = np.arange(count, 2 * count - 1), np.r_[:count, 2 * count : scaled.size]
    crossed = hessian[fitted][:, tested]
    explained = np.linalg.solve(hessian[fitted][:, fitted], crossed)
    information = hessian.diagonal()[tested] - (crossed * explained).sum(0)
    return np.abs(gradient[tested] - gradient[fitted] @ explained) / np.sqrt(information)
