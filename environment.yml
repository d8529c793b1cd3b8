name: starnet_d2
channels:
  - conda-forge
dependencies:
  - python=3.12
  - detectron2=0.6
  - py-opencv
  - timm
  - scipy
  - scikit-learn
  - defusedxml
  - onnx
  - pip
  # The demo's photos
  - scikit-image
  # Tests and checks
  - onnxruntime
  - pytest
  - pytest-xdist
  - hypothesis
  - selenium
  - ruff
  - mypy
