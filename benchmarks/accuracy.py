"""The pretrained detector's accuracy, and what its default threshold gives.

python benchmarks/accuracy.py --voc 0 --dataset coco chess --dataset voc cards --fields fields --cub
"""

import argparse

import numpy as np
from sets import add_set_arguments, exported_ap50, load_sets

from starnet_d2 import StarNetPredictor, load_config
from starnet_d2.engine.weights import new_model
from starnet_d2.errors import exit_on_error
from starnet_d2.evaluation.draws import fit_draws, run_draws
from starnet_d2.logs import start_logging
from starnet_d2.output.tables import over_draws, table
from starnet_d2.presets import PRESETS
from starnet_d2.workflows.protocols import plan_test

COLUMNS = ("AP50", "AP30", "precision", "recall", "F1", "best_F1", "false_photos", "exported")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_set_arguments(parser)
    parser.add_argument("--cub", type=int, nargs="?", const=500, default=0, metavar="EPISODES")
    parser.add_argument("--preset", choices=PRESETS, default="default")
    parser.add_argument("--boxes", action="store_true", help="give the supports theirs")
    parser.add_argument("--exported", action="store_true", help="also the ONNX files' AP50")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY VALUE")
    args = parser.parse_args()
    start_logging(plain=True)
    cfg = load_config(f"pretrained/{args.preset}.yaml", args.set)
    model, sets = new_model(cfg), load_sets(args)

    drawn = [one for draws in sets.values() for splits in draws for one in splits]
    fits = list(fit_draws(cfg, model, drawn, args.boxes))
    scored = list(run_draws(cfg, model, drawn, fits))
    for one, fitted, result in zip(drawn, fits, scored) if args.exported else ():
        predictor = StarNetPredictor(cfg, model=model)
        predictor.use(one.test.classes, fitted)
        result["exported"] = exported_ap50(predictor, one.test)
    results = iter(scored)
    rows, fields = [], []
    for name, draws in sets.items():
        means, spreads = over_draws(
            [over_draws([next(results) for _ in splits])[0] for splits in draws]
        )
        cells = [f"{means[key]:.1f}" if key in means else "" for key in COLUMNS]
        cells[0] += f" ± {spreads['AP50']:.1f}" if len(draws) > 1 else ""
        rows.append([name, *cells, f"{100 * means['F1'] / max(means['best_F1'], 1e-9):.0f}"])
        fields += [means["AP50"]] if name.startswith("field") else []
    if fields:
        rows.append(["fields' mean", f"{np.mean(fields):.1f}"])
    print(table(rows, ["set", *COLUMNS, "F1, % of best"]), flush=True)
    if args.cub:
        cub = load_config("pretrained/cub.yaml", ["EPISODES.TEST.COUNT", args.cub])
        plan_test(cub)(model)


if __name__ == "__main__":
    with exit_on_error():
        main()
