"""Whether answers that agree within sets of rows could do so by chance."""

import numpy as np


def log_chance_of_agreeing(answers: np.ndarray, one_of_each_set: np.ndarray) -> float:
    """That independent answers, with the shares of `answers`, all equal the first of their set."""
    seen, counts = np.unique(answers, return_counts=True)
    log_shares = np.log(counts / len(answers))
    return float(counts @ log_shares - log_shares[np.searchsorted(seen, one_of_each_set)].sum())
