"""Taming numbers whose few largest values would otherwise decide a whole regression."""

import torch
from torch import Tensor

from gpuimpute.design.formulas import Formula, Steps

SAMPLE = 8192
TAIL = 0.005
WILD_RATIO = 3.0  # of the SD, to the SD with both tails pulled in
BANDS = 100


def normal_scores(of: Formula, values: Tensor, sd: float) -> Steps | None:
    """The normal quantile of each value's rank, if the values are wild. `sd` is theirs."""
    known = values[values.isfinite()]
    if len(known) < 20 or not sd:
        return None
    sample = known[:: -(-len(known) // SAMPLE)].cpu().double().sort().values
    tail = max(1, int(TAIL * len(sample)))
    if not 0 < (sample.clamp(sample[tail], sample[-1 - tail]) / sd).std() < 1 / WILD_RATIO:
        return None
    cuts = sample[torch.arange(1, BANDS) * len(sample) // BANDS]
    # A value that many share, such as zero, has a band to itself.
    shared = cuts[1:][cuts.diff() == 0]
    cuts = torch.cat([cuts, shared.nextafter(shared + torch.inf)]).unique()
    cuts = cuts[(cuts > sample[0]) & (cuts <= sample[-1])]
    below = torch.nn.functional.pad(torch.searchsorted(sample, cuts).double() / len(sample), (1, 1))
    below[-1] = 1
    heights = torch.special.ndtri((below[:-1] + below[1:]) / 2)
    return Steps(of, tuple(cuts.tolist()), tuple(heights.tolist()))
