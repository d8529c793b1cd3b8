"""From parsed arguments to workflows, and from their results to a few lines.

A command imports its workflow as it runs, so that `detect` starts without the others' libraries.
"""

import sys
from argparse import Namespace
from functools import partial
from pathlib import Path

from ..data.catalog import import_modules
from ..engine.launch import launch
from ..engine.predictor import StarNetPredictor, detector_config
from ..errors import InputError, listing, printable
from ..logs import start_logging
from ..modeling.precision import default_device
from ..workflows.classify import classify
from ..workflows.detect import DetectorSource, Options, detect


def _overrides(args: Namespace) -> list[object]:
    named = {
        "INPUT.SIZE": getattr(args, "size", None),
        "MODEL.DINOV2.WEIGHTS": args.backbone_weights,
    }
    pairs = [*(pair for pair in named.items() if pair[1] is not None), *args.set]
    return [item for pair in pairs for item in pair]


def _source(args: Namespace) -> DetectorSource:
    extra = args.add, args.unwanted, args.unlabelled, args.pairs, args.layout, not args.no_boxes
    return DetectorSource(args.support, args.preset, args.weights, _overrides(args), *extra)


def _exit_if_any(failures: list[str]) -> None:
    for failure in failures:
        print(f"error: {printable(failure)}", file=sys.stderr)
    if failures:
        raise SystemExit(1)


def _detect(args: Namespace) -> None:
    options = Options(args.min_score, args.export, args.save, args.every, args.draw)
    summary = detect(_source(args), args.queries, args.output, options)
    if summary is None:
        return
    reused = f" ({summary.reused} done earlier)" if summary.reused else ""
    kinds = {0: "photos", summary.photos: "frames"}.get(summary.frames, "photos and frames")
    among = f"{summary.with_boxes} of {summary.photos} {kinds}{reused}"
    print(f"{summary.boxes.total()} boxes in {among}.")
    if summary.boxes:
        print(listing(f"{name}: {count}" for name, count in summary.boxes.most_common()))
    elif args.min_score:
        print("Check the supports in the report, or lower --min-score.")
    if summary.drawn:
        print(f"It learned from {summary.drawn} of your boxes.")
    if summary.doubtful:
        names = printable(listing(summary.doubtful))
        print(f"Doubtful supports, whose object is unlike their class's others: {names}.")
    print("Wrote", listing(Path(args.output, name) for name in options.written))
    _exit_if_any(summary.failures)


def _classify(args: Namespace) -> None:
    failures = []
    for result in classify(_source(args), args.queries):
        if isinstance(result, InputError):
            failures.append(str(result))
        else:
            file, name, probability = result
            print(printable(file), printable(name), f"{probability:.3f}", sep="\t")
    _exit_if_any(failures)


def _export(args: Namespace) -> None:
    from ..workflows.export import export_onnx

    source = DetectorSource(args.detector, overrides=_overrides(args))
    print("Wrote", export_onnx(source, args.output, args.min_score))


def _evaluate(args: Namespace) -> None:
    from ..workflows.evaluate import Draws, evaluate

    import_modules(args.module)
    if args.detector:
        predictor = DetectorSource(
            args.detector, args.preset, args.weights, _overrides(args)
        ).open()
    else:
        predictor = StarNetPredictor(detector_config(args.preset, args.weights, _overrides(args)))
    draws = Draws(args.shots, args.draws, args.seed, args.boxes)
    options = args.layout, args.max_photos, args.precision, args.save
    evaluate(predictor, args.dataset, args.output, draws, *options)


def _compare(args: Namespace) -> None:
    from ..workflows.compare import Yardstick, compare, compare_tasks

    import_modules(args.module)
    cfg = detector_config(args.preset, args.weights, _overrides(args))
    yardstick = Yardstick(args.base_weights, args.tfa_config, args.minutes, _overrides(args))
    if args.tasks:
        compare_tasks(cfg, args.dataset, args.output, yardstick)
        return
    draws = args.shots, args.draws, args.seed, args.novel
    compare(cfg, args.dataset, args.output, *draws, yardstick, args.layout, args.max_photos)


def _train(args: Namespace) -> None:
    from ..workflows.train import train

    import_modules(args.module)
    settings = args.backbone, args.minutes, args.shots, args.layout, args.resume, _overrides(args)
    weights = train(args.dataset, args.output, *settings)
    print(f"Use it with: starnet-d2 detect SUPPORT QUERY --weights {weights} --output DIR")


def _compose(args: Namespace) -> None:
    from ..workflows.compose import compose

    import_modules(args.module)
    cfg = detector_config(args.preset, args.weights, _overrides(args))
    compose(args.dataset, args.unseen, args.output, splits=args.split, layout=args.layout, cfg=cfg)


def _table(args: Namespace) -> None:
    from ..workflows.paper_tables import paper_table

    paper_table(args.number, args.config_file, args.output, _overrides(args))


_COMMANDS = {
    "detect": _detect,
    "classify": _classify,
    "export": _export,
    "evaluate": _evaluate,
    "compare": _compare,
    "train": _train,
    "compose": _compose,
    "table": _table,
}


def _run_here(args: Namespace) -> None:
    start_logging(plain=True)
    _COMMANDS[args.command](args)


def run(args: Namespace) -> None:
    device = dict(args.set).get("MODEL.DEVICE", default_device())
    launch(partial(_run_here, args), device, getattr(args, "num_gpus", 1))
