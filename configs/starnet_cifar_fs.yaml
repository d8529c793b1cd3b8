_BASE_: Base-StarNet.yaml
MODEL:
  RESNET12:
    STRIDES: (2, 2, 1, 1)
INPUT:
  SIZE: 32
DATASETS:
  TRAIN: ("cifar_fs_train",)
  VAL: ("cifar_fs_val",)
  TEST: ("cifar_fs_test",)
EPISODES:
  TEST: {PROTOCOL: classification, SHOTS: [1, 5], COUNT: 1000}
OUTPUT_DIR: output/starnet_cifar_fs
