"""Gradient boosting."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
import torch
from torch import Tensor

from gpuimpute.errors import InputError
from gpuimpute.methods.base import Task, require_count, require_positive
from gpuimpute.methods.learner import Lesson
from gpuimpute.methods.tree_learner import TreeLearner, binned, combinations
from gpuimpute_kernels.distances import take


@dataclass(frozen=True)
class Boosting(TreeLearner):
    """Matching on the sum of `rounds` small trees, each added at `rate` times its Newton step.

    The loss is squared error, or the multinomial deviance. A round sees a random half of the rows,
    and a node tries a third of the features. One tree serves all levels: it is grown on a random
    mixture of their gradients.
    """

    name = "boosting"

    rounds: int = 50
    rate: float = 0.1
    _: KW_ONLY
    leaf: int = 10
    depth: int | None = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("rounds", self.rounds)
        require_positive("rate", self.rate)
        if self.rate > 1:
            raise InputError(f"rate must be at most 1, not {self.rate!r}.")

    def check(self, task: Task) -> None:
        super().check(task)
        self.limit_steps(task, self.rounds, _tries(task.terms) + task.levels)

    def predict(self, lesson: Lesson) -> Tensor:
        from gpuimpute_kernels.boosting import boost
        from gpuimpute_kernels.trees import ANY_DEPTH

        taught, asked = binned(lesson)
        points, places = combinations(np.concatenate([taught, asked], axis=1))
        own, places = np.split(places.astype(np.uint32), [taught.shape[1]])
        outcome = lesson.outcome.cpu().numpy().astype(np.float64)
        shape = (self.leaf, self.depth or ANY_DEPTH, _tries(len(taught)), lesson.rng)
        scores = boost(
            taught, outcome, lesson.levels, points, own, self.rounds, float(self.rate), *shape
        )
        by_level = torch.from_numpy(scores).T
        return take(
            by_level.softmax(0) if lesson.levels else by_level, torch.from_numpy(places).long()
        )


def _tries(features: int) -> int:
    return max(2, -(-features // 3))
