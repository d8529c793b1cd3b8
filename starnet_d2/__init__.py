"""Few-shot object detection without boxes, as a Detectron2 plugin.

The public names load on first use, so that `starnet-d2 --help` needs no PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .config import add_starnet_config as add_starnet_config
    from .config import load_config as load_config
    from .data.catalog import register_dataset as register_dataset
    from .engine.predictor import StarNetPredictor as StarNetPredictor
    from .errors import InputError as InputError
    from .workflows.compose import compose as compose
    from .workflows.experiment import StarNetTrainer as StarNetTrainer

_MODULES = {
    "InputError": "errors",
    "StarNetPredictor": "engine.predictor",
    "StarNetTrainer": "workflows.experiment",
    "add_starnet_config": "config",
    "compose": "workflows.compose",
    "load_config": "config",
    "register_dataset": "data.catalog",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
