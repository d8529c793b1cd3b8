"""What a command prints and logs."""

import io
import logging
import os
import sys
import warnings

from detectron2.utils import comm
from detectron2.utils.logger import setup_logger


def start_logging(folder: str | None = None, plain: bool = False) -> None:
    """Detectron2's log on the terminal and in `folder`, or else bare messages; no chatter."""
    warnings.simplefilter("ignore", FutureWarning)
    warnings.filterwarnings("ignore", module="PIL|torch|detectron2|fvcore|huggingface_hub")
    os.environ.setdefault("HF_HUB_VERBOSITY", "critical")
    for name in ("timm", "PIL", "torch.fx._symbolic_trace"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    if isinstance(
        sys.stdout, io.TextIOWrapper
    ):  # A class name may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="replace")
    for name in ("detectron2", "starnet_d2"):
        if not plain:
            setup_logger(folder, comm.get_rank(), name=name)
        else:
            logger = logging.getLogger(name)
            logger.handlers, logger.propagate = [logging.StreamHandler(sys.stdout)], False
            logger.setLevel(logging.INFO if comm.is_main_process() else logging.ERROR)
