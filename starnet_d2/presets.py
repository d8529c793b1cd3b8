"""The choices that the command line lists, kept here so that `--help` imports nothing heavy."""

#: Configs in `configs/pretrained/`.
PRESETS = ("fast", "default")
#: The keys of `data.readers.READERS`.
LAYOUTS = (
    *("coco", "voc", "yolo", "csv", "labelme", "cvat", "label-studio"),
    *("cub", "imagenet-loc", "folders"),
)
#: The pretrained detector's scores are scaled so that this is a useful threshold.
MIN_SCORE = 0.5
