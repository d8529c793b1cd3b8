# Figures from Karlinsky et al., "StarNet: towards Weakly Supervised Few-Shot Object Detection",
# AAAI 2021, by table. The backbone is ResNet-12 unless one is named.
1: # AP30 and AP50 at 1 shot, then at 5
  CUB:
    MetaOpt + Grad-CAM: [53.3, 12.0, 72.8, 14.4]
    MetaOpt + Selective Search: [19.4, 6.0, 26.2, 6.4]
    PCL (its own backbone): [29.1, 11.4, 41.1, 14.7]
    CAN: [60.7, 19.3, 74.8, 26.0]
    random + star head: [3.5, 0.6, 6.0, 0.9]
    pretrained + star head: [47.6, 13.2, 62.2, 17.3]
    StarNet: [77.1, 27.2, 86.1, 32.7]
  ImageNetLOC-FS:
    RepMet (boxes, its own backbone): [59.5, 56.9, 70.7, 68.8]
    MetaOpt + Grad-CAM: [32.4, 13.8, 51.9, 22.1]
    MetaOpt + Selective Search: [16.1, 4.9, 27.4, 10.2]
    PCL (its own backbone): [25.4, 9.2, 37.5, 11.3]
    CAN: [23.2, 10.3, 38.2, 12.7]
    random + star head: [2.1, 0.6, 3.6, 0.8]
    pretrained + star head: [22.9, 10.2, 31.0, 21.3]
    StarNet: [50.0, 26.4, 63.6, 34.9]
  VOC, three splits:
    TFA (boxes, ResNet-101): ["-", 31.4, "-", 46.8]
    StarNet: [34.1, 16.0, 52.9, 23.0]
2: # Accuracy at 1 shot and at 5
  CUB:
    ProtoNet (ResNet-34): [73.22, 87.86]
    DeepEMD: [75.65, 88.69]
    CAN: [75.01, 86.8]
    MetaOpt: [72.75, 85.83]
    StarNet, shared backbone: [79.44, 88.8]
    StarNet, separate backbones: [79.58, 89.5]
  ImageNetLOC-FS:
    CAN: [57.1, 73.9]
    MetaOpt: [57.7, 74.8]
    StarNet, shared backbone: [61.0, 77.0]
    StarNet, separate backbones: [63.0, 78.0]
3: # Accuracy at 1 shot
  CUB:
    unattended stage 2: [72.92]
    stage 1: [75.86]
    stage 2: [76.74]
    full StarNet: [78.78]
    full StarNet with iterative NMS: [79.58]
4: # AP with two thirds of the box on the object, at 1 shot and at 5
  CUB:
    MetaOpt + Grad-CAM: [52.5, 62.6]
    MetaOpt + Selective Search: [7.8, 4.2]
    PCL (its own backbone): [29.0, 37.0]
    CAN: [55.4, 66.1]
    StarNet: [71.4, 78.7]
  ImageNetLOC-FS:
    MetaOpt + Grad-CAM: [29.2, 41.4]
    MetaOpt + Selective Search: [6.7, 12.7]
    PCL (its own backbone): [23.8, 34.3]
    CAN: [20.1, 35.1]
    StarNet: [43.6, 54.8]
# For `compare`: novel AP50 and base AP50 on VOC 2007 test, by split and shots. TFA's are from the
# model zoo of Wang et al., "Frustratingly Simple Few-Shot Object Detection", ICML 2020.
compare:
  1:
    TFA, ResNet-101, its fixed shots:
      {1: [39.8, 79.6], 2: [36.1, 78.9], 3: [44.7, 79.1], 5: [55.7, 79.3], 10: [56.0, 78.4]}
  2:
    TFA, ResNet-101, its fixed shots:
      {1: [23.5, 79.5], 2: [26.9, 77.7], 3: [34.1, 78.8], 5: [35.1, 78.9], 10: [39.1, 78.5]}
  3:
    TFA, ResNet-101, its fixed shots:
      {1: [30.8, 80.3], 2: [34.8, 79.9], 3: [42.8, 80.4], 5: [49.5, 80.2], 10: [49.8, 79.9]}
  all:
    StarNet, ResNet-12, mean of the splits: {1: [16.0], 5: [23.0]}
