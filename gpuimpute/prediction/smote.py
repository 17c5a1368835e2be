"""SMOTE for tables of categories, numbers or both, as an imbalanced-learn sampler."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from imblearn.over_sampling.base import BaseOverSampler
from imblearn.under_sampling import RandomUnderSampler
from imblearn.utils import check_sampling_strategy, check_target_type
from sklearn.preprocessing import label_binarize
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from gpuimpute.errors import InputError, unknown_name, warn
from gpuimpute.methods.base import require_count, require_positive
from gpuimpute.planning.options import as_list
from gpuimpute.prediction.synthetic import Synthesiser
from gpuimpute.sampler.run import Resources

_MOST_ROWS = 2**31 - 1
_CATEGORY_RULES = ("vote", "draw")


class SMOTE(BaseOverSampler):
    """Synthetic minority rows (Chawla and others, 2002), by the value difference metric.

    Use it inside training folds only. The original rows come first and unchanged.

    Args:
        sampling_strategy: Which classes grow and by how much, as in imbalanced-learn.
        random_state: A seed or a `RandomState`. With None, each call has a fresh seed.
        k_neighbors: How many neighbours of its own class a row makes new rows with.
        per_row: Make this many rows from each row of the growing classes, whatever the balance.
        down_to: Then drop rows of the majority at random, until the smallest class has this
            ratio to it. 1 gives 50:50.
        categorical_features: Names or places of columns that are categories though held as
            numbers, or "all". Categoricals, text and booleans always are.
        categories: "vote" gives a new row the commonest level among the neighbours. "draw" takes
            each level from the row or from its chosen neighbour, which keeps more variety.
        device: "auto" or a torch device.
    """

    def __init__(
        self,
        *,
        sampling_strategy: Any = "auto",
        random_state: Any = None,
        k_neighbors: int = 5,
        per_row: int | None = None,
        down_to: float | None = None,
        categorical_features: Sequence[Hashable] | str | None = None,
        categories: str = "vote",
        device: str | torch.device = "auto",
    ) -> None:
        super().__init__(sampling_strategy=sampling_strategy)
        self.random_state, self.k_neighbors = random_state, k_neighbors
        self.per_row, self.down_to = per_row, down_to
        self.categorical_features, self.categories = categorical_features, categories
        self.device = device

    @classmethod
    def study(cls, **options: Any) -> Self:
        """The recipe of Baus (2018): five new rows for each rare one, then down to 50:50."""
        return cls(**{"per_row": 5, "down_to": 1.0, **options})

    def fit(self, X: Any, y: Any) -> Self:
        """Check the input and set `sampling_strategy_`, the new rows of each class."""
        self._prepare(X, y)
        return self

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """The resampled X and y in their own types and dtypes. Frames get a new index.

        `sample_indices_` then holds, for each row, the input row that it is or was made from, and
        `synthetic_` whether it was made.
        """
        frame, labels, binarised = self._prepare(X, y)
        frame = self._fit_resample(frame, labels)[0]
        rows = self.sample_indices_
        if isinstance(y, pd.Series | pd.DataFrame):
            new_y = y.iloc[rows].reset_index(drop=True)
        else:
            new_y = labels[rows]
            new_y = label_binarize(new_y, classes=np.unique(labels)) if binarised else new_y
            new_y = new_y.tolist() if isinstance(y, list) else new_y
        if isinstance(X, pd.DataFrame):
            return frame.set_axis(X.columns, axis=1), new_y
        if isinstance(X, list | tuple):
            return frame.astype(object).to_numpy().tolist(), new_y
        return frame.to_numpy(np.asarray(X).dtype, copy=True), new_y

    def _fit_resample(self, X: pd.DataFrame, y: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
        # None must not draw from numpy's global stream.
        source = self.random_state
        random = np.random.RandomState() if source is None else check_random_state(source)
        generator = torch.Generator(Resources(self.device).home)
        generator.manual_seed(int(random.randint(2**31)))
        classes, names = pd.factorize(y, sort=True)
        maker = Synthesiser(X, classes, self._declared(X), generator)
        made = []
        for code, name in enumerate(names.tolist()):
            if count := self.sampling_strategy_.get(name, 0):
                members = np.flatnonzero(classes == code)
                k = min(self.k_neighbors, len(members) - 1)
                if k < self.k_neighbors:
                    outcome = f"k_neighbors is lowered to {k}" if k else "that row is copied"
                    warn(f"Class {name!r} has {len(members)} row{'s' * bool(k)}, so {outcome}.")
                made.append(maker.make(members, count, k, vote=self.categories == "vote"))
        rows = np.concatenate([np.arange(len(X)), *(part.bases for part in made)])
        kept = self._kept(classes[rows], np.bincount(classes).argmax(), random)
        self.sample_indices_, self.synthetic_ = rows[kept], kept >= len(X)
        return maker.assemble(made, kept), y[self.sample_indices_]

    def _kept(self, classes: np.ndarray, majority: Any, random: Any) -> np.ndarray:
        counts = np.bincount(classes)
        wanted = max(1, round(counts.min() / self.down_to)) if self.down_to else counts[majority]
        if wanted >= counts[majority]:
            return np.arange(len(classes))
        sampler = RandomUnderSampler(sampling_strategy={majority: wanted}, random_state=random)
        sampler.fit_resample(classes[:, None], classes)
        return np.sort(sampler.sample_indices_)

    def _prepare(self, X: Any, y: Any) -> tuple[pd.DataFrame, np.ndarray, bool]:
        self._check_options()
        if hasattr(X, "toarray"):
            raise InputError("SMOTE takes a DataFrame or a dense array. Pass X.toarray().")
        if y is None or np.asarray(pd.isna(y)).any():
            raise InputError(
                "SMOTE requires y to be passed, but the target y is None or has gaps (NaN). "
                "Leave out the rows with no outcome."
            )
        given = np.asarray(y.tolist()) if isinstance(y, pd.Series) else y
        try:
            check_classification_targets(given)
        except ValueError as error:
            raise InputError(f"SMOTE needs classes in y. {error}") from None
        labels, binarised = check_target_type(given, indicate_one_vs_all=True)
        if isinstance(X, pd.DataFrame):
            frame = X
            # scikit-learn refuses names of mixed types, which do no harm here.
            named = all(isinstance(name, str) for name in X.columns) and X.columns.is_unique
            validate_data(self, X if named else np.empty((0, X.shape[1])), skip_check_array=True)
        else:
            array = np.array(X, dtype=object) if isinstance(X, list | tuple) else X
            array = validate_data(self, array, dtype=None, ensure_all_finite=False)
            frame = pd.DataFrame(array).infer_objects()
        if len(frame) != len(labels) or not frame.size:
            raise InputError(f"X is {len(frame)} × {frame.shape[1]}, and y has {len(labels)} rows.")
        try:
            strategy = check_sampling_strategy(self.sampling_strategy, labels, "over-sampling")
        except ValueError as error:
            raise InputError(str(error)) from None
        if self.per_row is not None:
            sizes = {name: int((labels == name).sum()) for name in strategy}
            strategy = {name: self.per_row * size for name, size in sizes.items()}
        if sum(strategy.values()) > _MOST_ROWS:
            raise InputError(f"SMOTE would make over {_MOST_ROWS:,} rows. Ask for fewer.")
        self.sampling_strategy_ = strategy
        return frame, labels, binarised

    def _check_options(self) -> None:
        require_count("k_neighbors", self.k_neighbors)
        if self.per_row is not None:
            require_count("per_row", self.per_row)
            if not isinstance(self.sampling_strategy, str):
                raise InputError(
                    "per_row and sampling_strategy both say how many rows to make. Give one."
                )
        if self.down_to is not None:
            require_positive("down_to", self.down_to)
        if self.categories not in _CATEGORY_RULES:
            raise unknown_name("rule", self.categories, _CATEGORY_RULES, "categories")

    def _declared(self, frame: pd.DataFrame) -> set[int]:
        """The places of the columns named in `categorical_features`."""
        given, names = self.categorical_features, list(frame.columns)
        if given is None or (isinstance(given, str) and given in ("auto", "all")):
            return set(range(len(names))) if given == "all" else set()
        given = as_list(given)
        if len(given) == len(names) and np.asarray(given).dtype == bool:
            return set(np.flatnonzero(np.asarray(given)).tolist())
        places = set()
        for name in given:
            if name in names:
                places.add(names.index(name))
            elif isinstance(name, int | np.integer) and 0 <= name < len(names):
                places.add(int(name))
            else:
                raise unknown_name("column", name, names, "categorical_features")
        return places

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.string = False, True
        tags.input_tags.allow_nan = tags.sampler_tags.sample_indices = True
        return tags
