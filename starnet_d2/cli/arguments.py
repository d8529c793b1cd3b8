"""The command line's arguments."""

import argparse
import math
from collections.abc import Callable
from typing import Any

from ..presets import LAYOUTS, MIN_SCORE, PRESETS

_DETECT_EXAMPLE = """example:
  supports/cat/*.jpg  supports/dog/*.jpg  photos/*.jpg
  starnet-d2 detect supports photos --output found

exit status: 0 if all went well, 1 if some photos could not be read, 2 if nothing was done"""


def _within(kind: type, low: float, high: float = math.inf) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        if not low <= kind(text) <= high:
            limit = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise argparse.ArgumentTypeError(f"must be {limit}")
        return kind(text)

    parse.__name__ = "whole number" if kind is int else "number"
    return parse


def _add_machine(parser: argparse.ArgumentParser, processes: bool = True) -> None:
    add = parser.add_argument_group("machine").add_argument
    add(
        "--backbone-weights",
        metavar="FILE",
        help="a local copy of DINOv2, in place of the download",
    )
    add(
        "--set",
        nargs=2,
        action="append",
        default=[],
        metavar=("KEY", "VALUE"),
        help="any config value, such as MODEL.DEVICE cpu",
    )
    if processes:
        add(
            "--num-gpus",
            type=_within(int, 1),
            default=1,
            metavar="N",
            help="processes to run; they share the CPU if there is no GPU",
        )


def _add_model(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("model").add_argument
    add("--preset", choices=PRESETS, default="default", help="speed against accuracy")
    add("--weights", metavar="FILE", help="a model from `starnet-d2 train` or train_net.py")
    add(
        "--size",
        type=int,
        metavar="PIXELS",
        help="the long side that photos are scaled to (default: 448); small objects raise it",
    )


def _add_layout(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--layout", choices=LAYOUTS, help="which labels to read, where a folder holds several kinds"
    )


def _add_supports(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "support",
        metavar="SUPPORT",
        help="a folder of photos for each class, a dataset, a saved detector or a composer",
    )
    parser.add_argument("queries", metavar="QUERY", nargs="+", help="photos, videos or folders")
    parser.add_argument(
        "--pairs",
        nargs="+",
        default=[],
        metavar="PAIR",
        help='what a composer is to find, like "red tomato"',
    )
    _add_layout(parser)
    parser.add_argument("--no-boxes", action="store_true", help="use a dataset's labels alone")
    group = parser.add_argument_group("more examples (each may be repeated)")
    for name, text in (
        ("--add", "more classes or photos, like SUPPORT, or a report's saved labels"),
        ("--unwanted", "photos of what is not wanted"),
        ("--unlabelled", "ordinary photos of your field"),
    ):
        group.add_argument(name, action="append", default=[], metavar="DIR", help=text)
    _add_model(parser)


def _add_min_score(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--min-score",
        type=_within(float, 0, 1),
        default=MIN_SCORE,
        metavar="SCORE",
        help="drop weaker boxes (default: %(default)s; 0 keeps everything)",
    )


def _add_dataset(parser: argparse.ArgumentParser, shots: int | None = None) -> None:
    add = parser.add_argument
    add("dataset", metavar="DATASET", help="a folder, a label file, or a name in DatasetCatalog")
    add("--output", required=True, metavar="DIR")
    if shots:
        add(
            "--shots",
            type=_within(int, 1),
            default=shots,
            help="support photos for each class (default: %(default)s)",
        )
    _add_layout(parser)
    add(
        "--module",
        action="append",
        default=[],
        metavar="NAME",
        help="a Python module that registers DATASET",
    )


def _add_draws(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--draws", type=_within(int, 1), default=3, help="support draws (default: %(default)s)")
    add("--seed", type=_within(int, 0), default=0, help="of the first draw")
    add("--max-photos", type=_within(int, 0), default=0, metavar="N", help="score a fixed subset")


def _add_compare(parser: argparse.ArgumentParser) -> None:
    _add_dataset(parser)
    add = parser.add_argument
    add(
        "--shots",
        type=_within(int, 1),
        nargs="+",
        default=[1, 5],
        help="support photos for each class (default: 1 5)",
    )
    add(
        "--novel",
        nargs="+",
        default=[],
        metavar="CLASS",
        help="the few-shot classes; TFA's base model is trained on the rest",
    )
    add("--tasks", action="store_true", help="DATASET holds tasks, whose supports are fixed")
    _add_draws(parser)
    add = parser.add_argument_group("TFA").add_argument
    add("--base-weights", metavar="FILE", help="a base model, in place of training one")
    add(
        "--minutes",
        type=_within(float, 0.001),
        default=120,
        help="the most that base training may take (default: %(default)s)",
    )
    add(
        "--tfa-config",
        default="configs/tfa/cpu_finetune.yaml",
        metavar="FILE",
        help="the fine-tuning config that fits --base-weights (default: %(default)s)",
    )
    _add_model(parser)
    _add_machine(parser, processes=False)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="starnet-d2",
        description="Find objects from a few example photos of each class, with no boxes.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str, epilog: str | None = None) -> argparse.ArgumentParser:
        formatter = argparse.RawDescriptionHelpFormatter
        return commands.add_parser(
            name, help=text, description=text, epilog=epilog, formatter_class=formatter
        )

    detect = command("detect", "box the supports' classes in photos or videos", _DETECT_EXAMPLE)
    _add_supports(detect)
    add = detect.add_argument
    add("--output", required=True, metavar="DIR", help="gets the boxes, counts and report.html")
    _add_min_score(detect)
    add("--every", type=_within(int, 1), default=1, metavar="N", help="take each Nth frame")
    add("--draw", action="store_true", help="also write the photos or videos, with their boxes")
    add(
        "--export",
        choices=("coco", "voc", "yolo"),
        action="append",
        default=[],
        help="also write a dataset for a labelling tool or a trainer; may be repeated",
    )
    add("--save", metavar="FILE", help="save the detector, to give as SUPPORT later")
    _add_machine(detect)

    classify = command("classify", "name each photo's class")
    _add_supports(classify)
    _add_machine(classify, processes=False)

    export = command("export", "write a detector as one ONNX file")
    export.add_argument("detector", metavar="DETECTOR", help="a saved detector, or its supports")
    export.add_argument("--output", required=True, metavar="FILE.onnx")
    _add_min_score(export)
    _add_machine(export, processes=False)

    evaluate = command("evaluate", "measure detection on a labelled dataset")
    _add_dataset(evaluate, shots=5)
    _add_draws(evaluate)
    add = evaluate.add_argument
    add("--boxes", action="store_true", help="give the drawn supports their boxes")
    add("--detector", metavar="FILE", help="score this saved detector, and draw no supports")
    add(
        "--precision",
        type=_within(float, 0.01, 1),
        metavar="P",
        help="find each class's threshold for this precision, such as 0.9",
    )
    add("--save", metavar="FILE", help="save the (first) detector, with those thresholds")
    _add_model(evaluate)
    _add_machine(evaluate)

    _add_compare(command("compare", "run StarNet and TFA, which is given boxes, on the same draws"))

    train = command("train", "learn from many photos with image-level labels")
    _add_dataset(train, shots=1)
    add = train.add_argument
    add(
        "--backbone",
        choices=("pretrained", "resnet12"),
        default="pretrained",
        help="teach the pretrained model your classes (default), or meta-train ResNet-12",
    )
    add(
        "--minutes",
        type=_within(float, 0.001),
        default=10,
        help="stop after this long (default: %(default)s)",
    )
    add("--resume", action="store_true", help="continue the run in DIR")
    _add_machine(train)

    compose = command("compose", "learn to recognise (attribute, object) pairs that have no photo")
    _add_dataset(compose)
    add = compose.add_argument
    add(
        "--unseen",
        nargs="+",
        default=[],
        metavar="PAIR",
        help='pairs to train without, like "white queen"',
    )
    add(
        "--split",
        nargs="+",
        default=[],
        metavar="NAME",
        help='how names of three words split, like "dark red/tomato"',
    )
    _add_model(compose)
    _add_machine(compose, processes=False)

    table = command("table", "run a table of the paper, and print ours beside it")
    add = table.add_argument
    add(
        "number",
        type=int,
        choices=(1, 2, 3, 4),
        help="1: detection, 2: classification, 3: ablation, 4: partial detections",
    )
    add(
        "--config-file",
        default="configs/starnet_cub.yaml",
        metavar="FILE",
        help="the dataset and schedule (default: %(default)s)",
    )
    add("--output", required=True, metavar="DIR", help="keeps the models, which tables share")
    _add_machine(table)
    return parser
