_BASE_: Base-StarNet.yaml
DATASETS:
  TRAIN: ("coco_fewshot_trainval_base",)
  TEST: ("coco_fewshot_test_novel",)
EPISODES:
  TEST: {SHOTS: [1, 5], DRAWS: 5}
OUTPUT_DIR: output/starnet_coco
