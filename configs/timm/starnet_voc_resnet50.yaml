# The paper's head and the paper's boxes, on a frozen ImageNet ResNet-50.
_BASE_: ../starnet_voc_5shot.yaml
MODEL:
  BACKBONE: {NAME: Timm}
  TIMM: {NAME: resnet50.a1_in1k}
  STARNET: {SELF_SIMILARITY: True, CELL_LEVEL: 0.0}
  BOXES: {DECODER: cut}
  RESNET12: {WEIGHTS: ""}
INPUT: {SIZE: 224, TRAIN_SIZE: 160, SIZE_MULTIPLE: 32}
EPISODES:
  VAL: {COUNT: 20, PERIOD: 0}
SOLVER: {BASE_LR: 0.002, MAX_ITER: 200}
OUTPUT_DIR: output/starnet_voc_resnet50
