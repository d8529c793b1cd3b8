"""Every default, and loading a config file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
import yaml
from detectron2.config import CfgNode, get_cfg
from detectron2.utils import comm
from detectron2.utils.file_io import PathManager

from . import modeling as modeling  # Registers the meta-architecture and the backbones.
from . import tfa as tfa
from .data.catalog import register_builtins
from .errors import InputError
from .files import PathLike
from .modeling.precision import default_device

_PACKAGE = Path(__file__).parent
# The wheel carries the configs inside the package; a checkout keeps them beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

if torch.__version__ < "2.6":  # Earlier ones can run code as they load a file.
    raise InputError("starnet_d2 needs PyTorch 2.6 or later. Upgrade it, and rebuild Detectron2.")
register_builtins()
PathManager.set_logging(False)  # iopath's telemetry only ever prints a traceback.


#: Keys of format version 1 that no longer do anything. Files that were stored with them still open.
RETIRED_KEYS = (
    *(f"MODEL.BOXES.{key}" for key in ("CLOSURE", "SPREAD", "SMALL", "OVERSIZE", "RIVALRY")),
    *(f"MODEL.BOXES.{key}" for key in ("OVERLAP", "NESTING", "POLISH")),
    *(f"MODEL.PROTOTYPE.{key}" for key in ("OWN_STATISTICS", "OBJECTNESS", "AGREEMENT", "NOVELTY")),
    *(f"MODEL.PROTOTYPE.{key}" for key in ("ZOOM", "LOOK_ALIKE", "LOOK_SIZE", "MIDPOINT")),
    *("MODEL.DINOV2.ATTENTION_LAYERS", "MODEL.DINOV2.MIRROR", "MODEL.STARNET.SHORTLIST"),
)


def add_starnet_config(cfg: CfgNode) -> None:
    """Add our keys to a Detectron2 config. The defaults are the paper's."""
    for key in RETIRED_KEYS:
        if not cfg.key_is_deprecated(key):
            cfg.register_deprecated_key(key)
    cfg.MODEL.DEVICE = default_device()
    # "bfloat16", "float32", or "auto": bfloat16, and some int8 to detect, where the hardware can.
    cfg.MODEL.PRECISION = "auto"

    # What a model detects if it is given no supports: a folder, a dataset or a saved detector.
    cfg.MODEL.SUPPORTS = ""
    # The classes whose cells the weights remember. `starnet-d2 train` fills it in.
    cfg.MODEL.LEARNED_CLASSES = ()

    # For the backbone "Timm": its last STAGES are projected to this many channels.
    cfg.MODEL.TIMM = CfgNode({"NAME": "resnet50.a1_in1k", "STAGES": 2, "PROJECTION": 256})

    resnet = cfg.MODEL.RESNET12 = CfgNode()
    resnet.WIDTHS = (64, 160, 320, 640)
    resnet.STRIDES = (2, 2, 2, 1)
    resnet.DROPOUT = 0.1
    resnet.PROJECTION = 0  # The channels of a last 1x1 convolution. 0: none.
    # To start from: "distilled", which we ship, or a file from tools/distil_resnet12.py.
    resnet.WEIGHTS = ""
    resnet.FROZEN = 0  # This many blocks stay as they are in training.

    star = cfg.MODEL.STARNET = CfgNode()
    star.SCORER = "StarScorer"
    star.SIGMA_F = 0.2  # Width of a feature match (Eq. 3).
    star.SIGMA_G = 2.0  # Width of a vote, in cells.
    star.NMS_ETA = 0.5  # Further peaks must reach this share of the first.
    star.ITERATIVE_NMS = True  # False: back-project the highest peak alone.
    star.STAGES = (1, 2)  # The stages that are trained and fused.
    star.ATTEND = True  # False: stage two pools all cells alike.
    star.DETACH_EVIDENCE = False  # True: stage two's loss does not reach the votes.
    star.SEPARATE_BACKBONE = False  # True: stage two has a backbone of its own.
    star.SELF_SIMILARITY = True  # False: box the back-projection as it is.
    # A cell's heat fades below this cosine to the mean of its class's supports. 0: it never does.
    star.CELL_LEVEL = 0.0
    star.LABEL_SMOOTHING = 0.1
    star.LINEAR_CLASSES = 200  # At least the training classes, for LinearlyTrainedStarScorer.

    boxes = cfg.MODEL.BOXES = CfgNode()
    # "votes", "cut", or "auto": votes where the backbone has a vote head.
    boxes.DECODER = "auto"
    # To cut, a heatmap is blurred and cut at a level, and its boxes are shrunk.
    boxes.BLUR = 0.7  # In cells.
    boxes.LEVEL = 0.45  # A share of its maximum.
    boxes.SHRINK = 0.78

    votes = cfg.MODEL.VOTES = CfgNode()
    # From tools/make_vote_head.py. Empty: ours for DINOv2. "distilled": ours for that ResNet-12.
    votes.WEIGHTS = ""
    votes.OVERLAP = 0.5  # The IoU from which two votes, or two boxes, are of one object.
    votes.NESTING = 0.8  # The share from which a box inside another is its part. 1: never.
    votes.MARGIN = 0.1  # In cells, around each vote.
    votes.SMALL = 2.0  # The side, in cells, at which a candidate's quality is halved.
    votes.MIDPOINT = 1.0  # A box scores 0.5 at this times the square of what the supports get.
    votes.TUNING_STEPS = 200  # On the user's boxes, where 25 photos have some. 0: none.

    # A candidate's log odds of being a support's object are these weights times:
    locator = cfg.MODEL.LOCATOR = CfgNode()
    locator.QUALITY = 2.0  # the log of its quality;
    locator.AGREEMENT = 9.0  # its likeness to objects in the class's other photos;
    locator.RIVALRY = 4.0  # the log of how unlike it is to all in other classes' photos.

    dinov2 = cfg.MODEL.DINOV2 = CfgNode()
    dinov2.NAME = "vit_small_patch14_reg4_dinov2.lvd142m"
    dinov2.WEIGHTS = ""  # A local file. Empty: download on first use.

    prototype = cfg.MODEL.PROTOTYPE = CfgNode()
    prototype.STATISTICS = ""  # From tools/fit_statistics.py. Empty: those that we ship.
    prototype.PENALTY = 0.01  # On the squared length of a class's weights.
    prototype.BACKGROUND = 0.5  # The weight of the supports' other cells, their objects' being 1.
    prototype.ORDINARY = 1.0  # The weight of cells drawn from the statistics.
    prototype.UNWANTED = 0.3  # The weight of what is mistaken for a class.
    prototype.ADAPTER = False  # The correction to the features in weights trained by 0.1.0.

    cfg.MODEL.COMPOSER = CfgNode({"SIZE": 168})  # The side of the squares that it classifies.

    # These five are named as in TFA's own configs.
    cfg.MODEL.BACKBONE.FREEZE = False
    cfg.MODEL.PROPOSAL_GENERATOR.FREEZE = False
    cfg.MODEL.ROI_HEADS.FREEZE_FEAT = False
    # Or "CosineSimOutputLayers", or "FreeCosineOutputLayers", whose rows keep their length.
    cfg.MODEL.ROI_HEADS.OUTPUT_LAYER = "FastRCNNOutputLayers"
    cfg.MODEL.ROI_HEADS.COSINE_SCALE = 20.0  # -1: learned.

    baseline = cfg.MODEL.TFA = CfgNode()
    baseline.SHOTS = 0  # Fine-tune on this many of each class. 0: train on every photo.
    baseline.STEPS_PER_SHOT = 0  # Fine-tune for this times SHOTS, up to MAX_ITER. 0: MAX_ITER.
    baseline.SHOT_LISTS = True  # The benchmark's published shots. False: draw them at random.
    baseline.CLASSES = ()  # Filled in from the dataset, with ROI_HEADS.NUM_CLASSES.
    # With a frozen DINOv2:
    baseline.NECK_WIDTH = 128
    baseline.NECK_DILATIONS = (1, 2, 4, 6, 1)
    baseline.NECK_DROPOUT = 0.55  # The share of the backbone's channels.
    baseline.CACHE_GB = 8.0  # Disk space for its features while the base model trains.

    cfg.INPUT.SIZE = 84  # The long side, or both sides without KEEP_ASPECT.
    cfg.INPUT.KEEP_ASPECT = False
    cfg.INPUT.SIZE_MULTIPLE = 1
    # With KEEP_ASPECT, a photo is enlarged until objects like the supports' measure this share
    # of SIZE. 0: never.
    cfg.INPUT.LEAST_OBJECT = 0.0
    # Each class is also learned from a mosaic of its objects, of this share of SIZE. 0: none.
    cfg.INPUT.MOSAIC = 0.0
    cfg.INPUT.TRAIN_SIZE = 0  # The side of the square training crops. 0: SIZE.
    cfg.INPUT.MIN_CROP_AREA = 0.3
    cfg.INPUT.COLOUR_JITTER = 0.4

    cfg.DATASETS.MODULES = ()  # Imported in every process, to register your datasets.
    cfg.DATASETS.VAL = ()  # Empty: hold out VAL_FRACTION of the training photos.
    cfg.DATASETS.VAL_FRACTION = 0.1
    cfg.DATASETS.SUPPORT = ()  # One for each of DATASETS.TEST. Empty: its training part.

    episodes = cfg.EPISODES = CfgNode()
    episodes.TRAIN = CfgNode({"WAYS": 5, "SHOTS": 1, "QUERIES": 4, "PER_STEP": 4})
    episodes.VAL = CfgNode({"COUNT": 2000, "PERIOD": 1000})
    test = episodes.TEST = CfgNode()
    # "dataset": DRAWS support sets of every class, each scored on every photo.
    # "detection" and "classification": the paper's COUNT episodes of WAYS classes.
    test.PROTOCOL = "dataset"
    test.SHOTS = (5,)
    test.SEED = 0
    test.DRAWS = 1
    test.MAX_PHOTOS = 0  # Score a fixed subset of this many photos. 0: all.
    test.WAYS = 5
    test.QUERIES = 5  # For each class, as in training.
    test.COUNT = 500

    # For tools/make_vote_head.py: this many batches of scenes are made, and then repeated.
    cfg.SCENES = CfgNode({"BATCHES": 2500, "CACHE_GB": 24.0})

    cfg.SOLVER.OPTIMIZER = "SGD"  # Or "AdamW".
    cfg.SOLVER.STEP_FACTORS = ()  # The learning rate's factor after each of STEPS. Empty: GAMMA.
    cfg.SOLVER.MAX_MINUTES = 0.0  # Fit the schedule into this time. 0: no limit.


def _find_config(path: PathLike) -> Path:
    """A config file, or else the one of that name that the package ships."""
    given = Path(path).expanduser()
    for candidate in (given, CONFIGS.parent / given, CONFIGS / given):
        if candidate.is_file():
            return candidate
    raise InputError(f"The config file {str(path)!r} does not exist. Ours are in {CONFIGS}.")


def _override(cfg: CfgNode, key: str, value: object) -> None:
    current = cfg
    for step in key.split("."):
        if not isinstance(current, CfgNode) or step not in current:
            raise InputError(f"There is no config key {key}. Check its spelling.")
        current = current[step]
    if isinstance(value, str):
        if isinstance(current, str):
            value = repr(value)  # Or a folder named 2027 would be read as a number.
        elif isinstance(current, tuple) and not value.startswith(("(", "[")):
            value = f"({value},)" if value.replace(",", "").replace(".", "").isdigit() else (value,)
    if isinstance(current, float) and str(value).lstrip("-").isdigit():
        value = float(str(value))
    try:
        cfg.merge_from_list([key, value])
    except (ValueError, AssertionError):
        raise InputError(f"{key} takes a value like {current!r}, not {value}.") from None


def _pairs(overrides: Sequence[object]) -> Iterator[tuple[str, object]]:
    if not isinstance(overrides, list | tuple):
        raise InputError(f"Overrides are a list of KEY, VALUE, ..., not {overrides!r}.")
    if len(overrides) % 2:
        raise InputError(f"Overrides come as KEY VALUE pairs, but {overrides[-1]} has no partner.")
    return zip(map(str, overrides[::2]), overrides[1::2])


def apply_overrides(cfg: CfgNode, overrides: Sequence[object]) -> None:
    """Set `KEY, VALUE, ...`. Where a key holds a tuple, a single value will do."""
    for key, value in _pairs(overrides):
        _override(cfg, key, value)


def _scaled(cfg: CfgNode, overrides: Sequence[object]) -> CfgNode:
    """A file's schedule, scaled from SOLVER.REFERENCE_WORLD_SIZE processes to those running."""
    for key, value in _pairs(overrides):
        if key == "SOLVER.REFERENCE_WORLD_SIZE":
            _override(cfg, key, value)
    if not cfg.SOLVER.REFERENCE_WORLD_SIZE:
        return cfg
    from detectron2.engine import DefaultTrainer  # Slow to import.

    return DefaultTrainer.auto_scale_workers(cfg, comm.get_world_size())


def load_config(path: PathLike | None = None, overrides: Sequence[object] = ()) -> CfgNode:
    """Detectron2's defaults and ours, then a file, then the overrides, which are never scaled."""
    cfg = get_cfg()
    add_starnet_config(cfg)
    if path is not None:
        file = _find_config(path)
        try:
            cfg.merge_from_file(str(file), allow_unsafe=False)
            cfg = _scaled(cfg, overrides)
        except InputError:
            raise
        except (
            KeyError,
            ValueError,
            TypeError,
            AttributeError,
            AssertionError,
            RecursionError,
            yaml.YAMLError,
        ) as error:
            raise InputError(f"{path} is not a valid config: {error}") from None
    apply_overrides(cfg, overrides)
    if cfg.SOLVER.REFERENCE_WORLD_SIZE:  # So that the saved config is not scaled again.
        cfg.SOLVER.REFERENCE_WORLD_SIZE = comm.get_world_size()
    return cfg
