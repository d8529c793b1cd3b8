# Only the predictor trains. It grows to all classes as the base model loads.
_BASE_: Base-R101-FPN.yaml
MODEL:
  BACKBONE: {FREEZE: True}
  PROPOSAL_GENERATOR: {FREEZE: True}
  ROI_HEADS: {FREEZE_FEAT: True, OUTPUT_LAYER: CosineSimOutputLayers}
SOLVER:
  BASE_LR: 0.001
  WARMUP_ITERS: 10
  CHECKPOINT_PERIOD: 1000
