"""Equal rows as one row of their total weight. Answers to categorical questions often repeat."""

from dataclasses import replace

import torch

from gpuimpute.models.mixed.grouping import total
from gpuimpute.models.mixed.model import MixedModel
from gpuimpute.models.mixed.system import Groupings
from gpuimpute.models.posterior import Batch
from gpuimpute_kernels.block import Block

LEAST_ROWS = 5_000
MOST_DISTINCT = 0.8  # as a share of the rows; with more, merging saves too little


def merged(model: MixedModel) -> MixedModel:
    """A model of one chain with the same likelihood and, if that pays, fewer rows."""
    batch, each = model.batch, model.groupings.each
    rows = len(batch.block)
    if model.family.has_dispersion or rows < LEAST_ROWS:
        return model
    design = batch.block.dense()[0]
    columns = [design, batch.outcome.T, *(grouping.codes.T.double() for grouping in each)]
    columns += [part[0].T for part in (batch.offset, *(g.design for g in each)) if part is not None]
    table = torch.cat(columns, dim=1)
    mixer = torch.arange(1, table.shape[1] + 1).to(table).sin()
    keys, places = (table @ mixer).unique(return_inverse=True)
    if len(keys) > MOST_DISTINCT * rows:
        return model
    every = torch.arange(rows, device=places.device)
    kept = places.new_zeros(len(keys)).scatter_reduce_(0, places, every, "amax")
    if not table.index_select(0, kept[places]).equal(table):  # two rows share a key by chance
        return model
    offset = None if batch.offset is None else batch.offset[..., kept]
    weights = total(batch.weights, places[None], len(keys))
    batch = Batch(Block(design[kept], design.shape[1]), batch.outcome[:, kept], weights, offset)
    each = [
        replace(g, codes=g.codes[:, kept], design=None if g.design is None else g.design[..., kept])
        for g in each
    ]
    return replace(model, batch=batch, groupings=Groupings(each, model.family.outputs))
