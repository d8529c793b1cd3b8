"""Building a model and loading weights into it, strictly."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY, build_model
from detectron2.utils.file_io import PathManager
from torch import nn

from ..errors import InputError, listing
from ..files import load_tensors
from ..modeling.precision import check_device
from ..modeling.scorers import SCORER_REGISTRY


def own_state(model: nn.Module) -> dict[str, Any]:
    """A model's weights, without those of a frozen backbone that is fetched by name."""
    fetched = tuple(
        f"{n}." for n, module in model.named_modules() if getattr(module, "pretrained", 0)
    )
    return {key: value for key, value in model.state_dict().items() if not key.startswith(fetched)}


def load_state(model: nn.Module, state: dict[str, Any], source: str) -> None:
    """What is fetched by name may be missing from `state`."""
    whole, own = model.state_dict(), own_state(model)
    shapes = {key: tuple(getattr(value, "shape", ())) for key, value in state.items()}
    problems = {
        "missing": [key for key in own if key not in state],
        "unexpected": [key for key in state if key not in whole],
        "of another shape": [
            f"{key} is {shapes[key]}, not {tuple(value.shape)}"
            for key, value in whole.items()
            if key in state and shapes[key] != value.shape
        ],
    }
    if any(problems.values()):
        causes = "; ".join(f"{what}: {listing(keys, 3)}" for what, keys in problems.items() if keys)
        raise InputError(
            f"The weights in {source} do not fit the config ({causes}). Use the config that they "
            "were trained with, which training saves beside them as config.yaml."
        )
    model.load_state_dict(state, strict=False)


def new_model(cfg: CfgNode, seed: int = 0) -> Any:
    """The config's model with the weights of MODEL.WEIGHTS, or else those that `seed` draws."""
    for key, name, registry in (
        ("MODEL.META_ARCHITECTURE", cfg.MODEL.META_ARCHITECTURE, META_ARCH_REGISTRY),
        ("MODEL.BACKBONE.NAME", cfg.MODEL.BACKBONE.NAME, BACKBONE_REGISTRY),
        ("MODEL.STARNET.SCORER", cfg.MODEL.STARNET.SCORER, SCORER_REGISTRY),
    ):
        if name not in registry:
            raise InputError(f"{key} is {name!r}. Choose from {listing(dict(registry))}.")
    check_device(cfg.MODEL.DEVICE)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        model = build_model(cfg)
    if cfg.MODEL.WEIGHTS:
        content = load_tensors(PathManager.get_local_path(cfg.MODEL.WEIGHTS))
        load_state(model, content.get("model", content), cfg.MODEL.WEIGHTS)
    return model.eval()
