_BASE_: Base-StarNet.yaml
DATASETS:
  TRAIN: ("mini_imagenet_train",)
  VAL: ("mini_imagenet_val",)
  TEST: ("mini_imagenet_test",)
EPISODES:
  TEST: {PROTOCOL: classification, SHOTS: [1, 5], COUNT: 1000}
OUTPUT_DIR: output/starnet_mini_imagenet
