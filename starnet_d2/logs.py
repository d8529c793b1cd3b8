"""What a command prints and logs."""

import logging
import warnings

from detectron2.utils import comm
from detectron2.utils.logger import setup_logger


def start_logging(folder: str | None = None) -> None:
    """Detectron2's log on the terminal and in `folder`, without the libraries' chatter."""
    warnings.simplefilter("ignore", FutureWarning)
    warnings.filterwarnings("ignore", module="PIL|torch|detectron2|fvcore")
    for name in ("huggingface_hub", "timm", "httpx"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    for name in ("detectron2", "starnet_d2"):
        setup_logger(folder, comm.get_rank(), name=name)
