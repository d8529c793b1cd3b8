"""Train and test from a config file, with Detectron2's usual flags."""

from argparse import Namespace
from functools import partial

from detectron2.engine import default_argument_parser

from .config import load_config
from .engine.launch import launch
from .errors import exit_on_error
from .logs import start_logging
from .workflows.experiment import run_experiment


def run(args: Namespace) -> None:
    cfg = load_config(args.config_file, args.opts)
    start_logging(cfg.OUTPUT_DIR)
    run_experiment(cfg, args.eval_only, args.resume)


def main() -> None:
    args = default_argument_parser().parse_args()
    url = args.dist_url if args.num_machines > 1 else "auto"
    with exit_on_error():
        device = load_config(args.config_file, args.opts).MODEL.DEVICE
        launch(partial(run, args), device, args.num_gpus, args.num_machines, args.machine_rank, url)


if __name__ == "__main__":
    main()
