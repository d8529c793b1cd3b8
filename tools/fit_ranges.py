"""Measure what each of DINOv2's norms gives, so that the products after them can run in int8.

python tools/fit_ranges.py voc_2007_train_all1
"""

import argparse

import torch
from safetensors.torch import save
from torch import Tensor

from starnet_d2 import load_config
from starnet_d2.data.catalog import load_training
from starnet_d2.engine.weights import new_model
from starnet_d2.errors import exit_on_error
from starnet_d2.evaluation.draws import subset
from starnet_d2.files import atomic_open
from starnet_d2.modeling.backbones.dinov2 import ranges_file


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="a path, or a name in DatasetCatalog; never test photos")
    parser.add_argument("--config-file", default="configs/pretrained/fast.yaml")
    parser.add_argument("--photos", type=int, default=200)
    parser.add_argument("--output", help="default: the file that the package ships")
    args = parser.parse_args()
    model = new_model(cfg := load_config(args.config_file, ["MODEL.PRECISION", "float32"]))

    # The first block is left out, as rounding there would make most of the error.
    modules = model.backbone.vit.blocks[1:].named_modules(prefix="blocks")
    names = {norm: name for name, norm in modules if name.endswith((".norm1", ".norm2"))}
    ranges: dict[str, Tensor] = {}

    def widen(norm: torch.nn.Module, _: object, output: Tensor) -> None:
        seen = torch.cat([output[0], ranges.get(names[norm], output[0, :0])])
        ranges[names[norm]] = torch.stack(list(seen.aminmax(dim=0)))

    for norm in names:
        norm.register_forward_hook(widen)
    for record in subset(load_training([args.dataset]), args.photos).records:
        model.batch_features(model.mapper(record)["image"][None])
    with atomic_open(args.output or ranges_file(cfg.MODEL.DINOV2.NAME)) as file:
        file.write(save({name: ends.half() for name, ends in ranges.items()}))


if __name__ == "__main__":
    with exit_on_error():
        main()
