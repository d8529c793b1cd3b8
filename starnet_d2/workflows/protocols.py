"""A config's test: its datasets, scored under the protocol that it names."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.events import EventStorage, JSONWriter

from ..data.catalog import Split, load_parts, load_split
from ..data.episodes import Episode, EpisodeSampler
from ..data.records import merge, verified
from ..errors import InputError
from ..evaluation.draws import Figures, SupportDraw, plan_draws, run_draws, subset
from ..evaluation.episodic import run_episodes
from ..folder import OutputFolder
from ..output.tables import class_table, over_draws, table

logger = logging.getLogger(__name__)


def verified_draws(split: Split, shots: list[int], draws: int, seed: int) -> list[SupportDraw]:
    """Draws whose photos, scored and supporting, have all been decoded once."""
    drawn = plan_draws(split._replace(test=verified([split.test])[0]), shots, draws, seed)
    shown = {r["file_name"]: r for one in drawn for photos in one.supports for r in photos}
    [supports] = verified([split.support.with_records(shown.values())])
    checked = {record["file_name"]: record for record in supports.records}
    return [
        replace(one, supports=[[checked[r["file_name"]] for r in own] for own in one.supports])
        for one in drawn
    ]


def _prefixed(prefix: str, figures: Figures) -> Figures:
    return {f"{prefix}/{key}": value for key, value in figures.items()}


def _test_datasets(cfg: CfgNode, plans: dict[str, list[SupportDraw]], model: Any) -> Figures:
    results = iter(run_draws(cfg, model, [one for plan in plans.values() for one in plan]))
    if not comm.is_main_process():
        return {}
    settings = cfg.EPISODES.TEST
    scored = {name: [(one.shots, next(results)) for one in plan] for name, plan in plans.items()}
    figures: Figures = {}
    for shots in settings.SHOTS:
        draws = {name: [f for count, f in runs if count == shots] for name, runs in scored.items()}
        for name, own in draws.items():
            classes = plans[name][0].test.classes
            logger.info(
                "%s, %d-shot, draws: %d\n%s", name, shots, len(own), class_table(classes, own)
            )
            if len(plans) * len(settings.SHOTS) > 1:
                figures |= _prefixed(f"{name}/{shots}shot", over_draws(own)[0])
        # A draw's figure is its mean over the datasets, and the spread is that of the draws.
        overall = [over_draws(draw)[0] for draw in zip(*draws.values())]
        if len(plans) > 1:
            logger.info("Mean of the datasets, %d-shot\n%s", shots, class_table([], overall))
        means, spreads = over_draws(overall)
        means |= {f"{key}_std": value for key, value in spreads.items() if "-" not in key}
        task = "bbox" if "AP50" in means else "classification"
        figures |= _prefixed(task, means)  # Those of the last of SHOTS stay.
        figures |= _prefixed(f"{shots}shot", {k: v for k, v in means.items() if "-" not in k})
    return figures


def _test_episodes(
    cfg: CfgNode, plans: dict[tuple[str, int], list[Episode]], model: Any
) -> Figures:
    detect = cfg.EPISODES.TEST.PROTOCOL == "detection"
    results = dict(zip(plans, run_episodes(cfg, model, list(plans.values()), detect)))
    figures: Figures = {}
    rows = []
    for (name, shots), own in results.items():
        figures |= _prefixed("bbox" if detect else "classification", own)
        figures |= _prefixed(f"{name}/{shots}shot", own) | _prefixed(f"{shots}shot", own)
        rows.append([name, shots, *(f"{value:.1f}" for value in own.values())])
    logger.info("%d episodes\n%s", cfg.EPISODES.TEST.COUNT, table(rows, ["dataset", "shots", *own]))
    return figures


def plan_test(cfg: CfgNode) -> Callable[[Any], Figures]:
    """Check the test's data now, and return the function that runs it on a model."""
    settings, names = cfg.EPISODES.TEST, cfg.DATASETS.TEST
    if not names:
        return lambda model: {}
    if settings.PROTOCOL == "dataset":
        sources = cfg.DATASETS.SUPPORT or [None] * len(names)
        if len(sources) != len(names):
            raise InputError("DATASETS.SUPPORT needs one entry for each of DATASETS.TEST, or none.")
        plans = {}
        for name, source in zip(names, sources):
            split = load_split(name, support=source)
            split = split._replace(test=subset(split.test, settings.MAX_PHOTOS))
            plans[name] = verified_draws(split, settings.SHOTS, settings.DRAWS, settings.SEED)
        return partial(_test_datasets, cfg, plans)
    if settings.PROTOCOL not in ("detection", "classification"):
        raise InputError("EPISODES.TEST.PROTOCOL must be dataset, detection or classification.")
    episodes = {}
    for name in names:
        parts = load_parts(name)
        dataset = parts.get("test") or parts.get("val") or merge(list(parts.values()))
        [dataset] = verified([dataset.without_other_photos()])
        if settings.PROTOCOL == "detection" and not dataset.has_boxes:
            raise InputError(f"{name} has no boxes. Set EPISODES.TEST.PROTOCOL to classification.")
        for shots in settings.SHOTS:
            sampler = EpisodeSampler(dataset, settings.WAYS, shots, settings.QUERIES)
            episodes[name, shots] = [sampler(settings.SEED, n) for n in range(settings.COUNT)]
    return partial(_test_episodes, cfg, episodes)


def write_metrics(cfg: CfgNode, figures: Figures, step: int) -> None:
    """Append a line to `metrics.json`, as Detectron2's evaluation hook does."""
    if not cfg.DATASETS.TEST:
        return
    with OutputFolder(cfg.OUTPUT_DIR, []) as folder:
        if not comm.is_main_process():
            return
        if not (folder.path / "metrics.json").exists():
            folder.adopt("metrics.json", log=True)
        writer = JSONWriter(str(folder.path / "metrics.json"))
        with EventStorage(step) as storage:
            storage.put_scalars(**figures, smoothing_hint=False)
            writer.write()
        writer.close()
