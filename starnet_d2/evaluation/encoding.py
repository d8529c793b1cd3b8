"""Decoding photos in the background while the model encodes them."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from detectron2.config import CfgNode

from ..data.records import Record
from ..modeling import StarNet
from ..modeling.photo import Photo, Support
from ..modeling.precision import pixels_per_batch
from ..modeling.products import without_int8
from ..streams import batches, prefetched, progress


def batch_size(cfg: CfgNode) -> int:
    return max(1, pixels_per_batch(cfg.MODEL.DEVICE) // cfg.INPUT.SIZE**2)


@torch.no_grad()
def encode_records(
    cfg: CfgNode, model: StarNet, records: Sequence[Record], what: str
) -> Iterator[tuple[list[Record], list[Photo]]]:
    size = batch_size(cfg)
    mapped = prefetched(model.mapper, records, 2 * size)
    with progress(len(records), what) as bar:
        for batch, inputs in zip(batches(records, size), batches(mapped, size)):
            yield batch, model.encode(inputs)
            bar.update(len(batch))


@torch.no_grad()
def read_supports(
    cfg: CfgNode, model: StarNet, records: Iterable[Record], what: str
) -> dict[str, Support]:
    """Each distinct photo by its file name, encoded at the usual size."""
    supports = {}
    distinct = list({record["file_name"]: record for record in records}.values())
    for batch, photos in encode_records(cfg, model, distinct, what):
        kept = list(map(Support.of, photos))
        with without_int8():  # As in any fit.
            model.views(kept, [model.mapper.long_side] * len(kept), model.decoder)
        for record, support in zip(batch, kept):
            support.forget_layers()
            supports[record["file_name"]] = support
    return supports
