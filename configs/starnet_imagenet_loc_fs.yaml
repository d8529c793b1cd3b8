# The benchmark's 16 validation classes are not published, so training photos are held out.
_BASE_: Base-StarNet.yaml
DATASETS:
  TRAIN: ("imagenet_loc_fs_train",)
  TEST: ("imagenet_loc_fs_test",)
INPUT:
  KEEP_ASPECT: True  # The paper pads to a square; our head takes any shape.
EPISODES:
  TEST: {PROTOCOL: detection, SHOTS: [1, 5], COUNT: 500}
OUTPUT_DIR: output/starnet_imagenet_loc_fs
