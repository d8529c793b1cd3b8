# The paper's VOC experiment: it trains on ImageNetLOC-FS without the classes that VOC shares.
_BASE_: starnet_imagenet_loc_fs.yaml
DATASETS:
  TRAIN: ("imagenet_loc_fs_train_without_voc",)
  TEST: ("voc_2007_test_novel1", "voc_2007_test_novel2", "voc_2007_test_novel3")
EPISODES:
  TEST: {PROTOCOL: dataset, DRAWS: 5}
OUTPUT_DIR: output/starnet_voc_from_imagenet
