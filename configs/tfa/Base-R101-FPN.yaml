# TFA as published (Wang et al. 2020): Faster R-CNN on ResNet-101 FPN. Schedules are for 8 GPUs,
# and are scaled to the number of processes.
VERSION: 2
MODEL:
  META_ARCHITECTURE: TFA
  WEIGHTS: detectron2://ImageNetPretrained/MSRA/R-101.pkl
  BACKBONE: {NAME: build_resnet_fpn_backbone}
  RESNETS: {DEPTH: 101, OUT_FEATURES: [res2, res3, res4, res5]}
  FPN: {IN_FEATURES: [res2, res3, res4, res5]}
  ANCHOR_GENERATOR: {SIZES: [[32], [64], [128], [256], [512]]}
  RPN:
    IN_FEATURES: [p2, p3, p4, p5, p6]
    PRE_NMS_TOPK_TRAIN: 2000
    POST_NMS_TOPK_TRAIN: 1000
    PRE_NMS_TOPK_TEST: 1000
  ROI_HEADS: {NAME: TFAROIHeads, IN_FEATURES: [p2, p3, p4, p5]}
  ROI_BOX_HEAD: {NAME: FastRCNNConvFCHead, NUM_FC: 2, POOLER_RESOLUTION: 7}
INPUT:
  SIZE: 1333 # Only sets how many photos are tested at once.
  MIN_SIZE_TRAIN: [480, 512, 544, 576, 608, 640, 672, 704, 736, 768, 800]
SOLVER:
  REFERENCE_WORLD_SIZE: 8
  IMS_PER_BATCH: 16
  BASE_LR: 0.02
