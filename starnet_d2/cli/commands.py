"""From parsed arguments to workflows, and from their results to a few lines."""

import sys
from argparse import Namespace
from functools import partial
from pathlib import Path

from ..data.catalog import import_modules
from ..engine.launch import launch
from ..engine.predictor import detector_config
from ..errors import InputError, listing, printable
from ..logs import start_logging
from ..workflows.classify import classify
from ..workflows.detect import DetectorSource, detect
from ..workflows.evaluate import evaluate
from ..workflows.paper_tables import paper_table
from ..workflows.train import train


def _overrides(args: Namespace) -> list[object]:
    named = {
        "INPUT.SIZE": getattr(args, "size", None),
        "MODEL.DINOV2.WEIGHTS": args.backbone_weights,
    }
    pairs = [*(pair for pair in named.items() if pair[1] is not None), *args.set]
    return [item for pair in pairs for item in pair]


def _source(args: Namespace) -> DetectorSource:
    extra = args.add, args.unwanted, args.unlabelled, args.pairs, args.layout
    return DetectorSource(args.support, args.preset, args.weights, _overrides(args), *extra)


def _exit_if_any(failures: list[str]) -> None:
    for failure in failures:
        print(f"error: {printable(failure)}", file=sys.stderr)
    if failures:
        raise SystemExit(1)


def _detect(args: Namespace) -> None:
    summary = detect(
        _source(args), args.queries, args.output, args.min_score, args.export, args.save
    )
    if summary is None:
        return
    reused = f" ({summary.reused} done earlier)" if summary.reused else ""
    print(
        f"{summary.boxes.total()} boxes in {summary.with_boxes} of {summary.photos} photos{reused}."
    )
    if summary.boxes:
        print(listing(f"{name}: {count}" for name, count in summary.boxes.most_common()))
    elif args.min_score:
        print("Check the supports in the report, or lower --min-score.")
    print(
        "Wrote",
        listing(
            Path(args.output, name) for name in ("detections.json", "report.html", *args.export)
        ),
    )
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


def _evaluate(args: Namespace) -> None:
    import_modules(args.module)
    cfg = detector_config(args.preset, args.weights, _overrides(args))
    evaluate(
        cfg,
        args.dataset,
        args.output,
        args.shots,
        args.draws,
        args.seed,
        args.layout,
        args.max_photos,
    )


def _compare(args: Namespace) -> None:
    from ..workflows.compare import Yardstick, compare  # matplotlib is slow to import.

    import_modules(args.module)
    cfg = detector_config(args.preset, args.weights, _overrides(args))
    yardstick = Yardstick(args.base_weights, args.tfa_config, args.minutes, _overrides(args))
    draws = args.shots, args.draws, args.seed, args.novel
    compare(cfg, args.dataset, args.output, *draws, yardstick, args.layout, args.max_photos)


def _train(args: Namespace) -> None:
    import_modules(args.module)
    settings = args.backbone, args.minutes, args.shots, args.layout, args.resume, _overrides(args)
    weights = train(args.dataset, args.output, *settings)
    print(f"Use it with: starnet-d2 detect SUPPORT QUERY --weights {weights} --output DIR")


def _compose(args: Namespace) -> None:
    from ..workflows.compose import compose  # scikit-learn is slow to import.

    import_modules(args.module)
    cfg = detector_config(args.preset, args.weights, _overrides(args))
    compose(args.dataset, args.unseen, args.output, splits=args.split, layout=args.layout, cfg=cfg)


def _table(args: Namespace) -> None:
    paper_table(args.number, args.config_file, args.output, _overrides(args))


_COMMANDS = {
    "detect": _detect,
    "classify": _classify,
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
    launch(partial(_run_here, args), getattr(args, "num_gpus", 1))
