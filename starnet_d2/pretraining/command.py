"""What the tools that make weights share."""

import argparse

from detectron2.config import CfgNode

from ..config import load_config
from ..data.catalog import photos_of
from ..engine.weights import new_model
from ..logs import start_logging
from ..modeling import StarNet

_NO_HEAD = ["MODEL.BOXES.DECODER", "cut"]


def parse_command(description: str, config: str) -> tuple[CfgNode, list[str]]:
    """The config, whose model needs no vote head, and the photos to learn from."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("photos", nargs="+", help="folders, or datasets' names; never test photos")
    parser.add_argument("--config-file", default=config)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY VALUE")
    args = parser.parse_args()
    start_logging(plain=True)
    return load_config(args.config_file, [*args.set, *_NO_HEAD]), photos_of(args.photos)


def default_model(cfg: CfgNode) -> StarNet:
    """The pretrained default without its vote head, on `cfg`'s device."""
    machine = ["MODEL.DEVICE", cfg.MODEL.DEVICE, "MODEL.DINOV2.WEIGHTS", cfg.MODEL.DINOV2.WEIGHTS]
    return new_model(load_config("pretrained/default.yaml", machine + _NO_HEAD))
