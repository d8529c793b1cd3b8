"""TFA (Wang et al. 2020), the yardstick that is given boxes. Importing this registers it."""

from . import heads
from .model import TFA

__all__ = ["TFA", "heads"]
