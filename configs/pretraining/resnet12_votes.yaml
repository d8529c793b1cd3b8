# The vote head for the distilled ResNet-12, for tools/make_vote_head.py.
_BASE_: votes.yaml
MODEL:
  BACKBONE: {NAME: ResNet12}
  STARNET: {SCORER: StarScorer}
  RESNET12: {WIDTHS: [24, 64, 128, 256], DROPOUT: 0.0, PROJECTION: 128, WEIGHTS: distilled}
SCENES: {BATCHES: 600}
SOLVER: {MAX_ITER: 4000}
OUTPUT_DIR: output/resnet12_vote_head
