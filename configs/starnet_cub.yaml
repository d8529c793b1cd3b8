_BASE_: Base-StarNet.yaml
DATASETS:
  TRAIN: ("cub_train",)
  VAL: ("cub_val",)
  TEST: ("cub_test",)
EPISODES:
  TEST: {PROTOCOL: detection, SHOTS: [1, 5], COUNT: 500}
OUTPUT_DIR: output/starnet_cub
