from pathlib import Path

from setuptools import find_packages, setup

# Detectron2's makers publish nothing on PyPI, so it is not listed: install it first. Nor are
# PyTorch and Pillow, which it brings, as an upgrade of either can break it. The extras may raise
# Pillow or replace OpenCV.
setup(
    name="starnet_d2",
    version="0.1.0",
    description="Few-shot object detection without boxes, as a Detectron2 plugin",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.10",
    packages=[*find_packages(include=["starnet_d2*"]), "starnet_d2.configs"],
    package_dir={"starnet_d2": "starnet_d2", "starnet_d2.configs": "configs"},
    package_data={
        "starnet_d2": ["py.typed", "assets/*", "assets/report/*"],
        "starnet_d2.configs": ["*.yaml", "*/*.yaml"],
    },
    install_requires=[
        "av>=15",
        "timm>=1.0.15",
        "scipy",
        "scikit-learn",
        "defusedxml",
        "filelock",
        "safetensors",
        "pyyaml",
        "tabulate",
        "tqdm",
    ],
    extras_require={
        "text": ["transformers"],
        "formats": ["pillow-heif", "opencv-python-headless"],
        "export": ["onnx"],
    },
    entry_points={"console_scripts": ["starnet-d2 = starnet_d2.cli:main"]},
)
