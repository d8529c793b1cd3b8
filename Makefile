PYTHON ?= python3
BIN := .conda/bin

.PHONY: env demo test test-gpu lint bench wheel

env: .conda/.installed

.conda/.solved: environment.yml
	$(PYTHON) -m venv .bootstrap
	.bootstrap/bin/python -m pip install --quiet py-rattler pyyaml
	.bootstrap/bin/python tools/make_env.py environment.yml .conda
	rm -rf .bootstrap
	touch $@

.conda/.installed: .conda/.solved setup.py
	@# Detectron2's metadata pins an old black, which it never imports and pip would complain of.
	$(BIN)/python -m pip install --quiet --no-warn-conflicts --root-user-action ignore --no-build-isolation --editable ".[text,formats,export]"
	@# Unlike conda, rattler leaves libraries uncompiled, which would slow every start.
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -c "import starnet_d2.cli.commands, timm"
	touch $@

demo: env
	$(BIN)/python tools/demo.py output/demo

test: env
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

test-gpu: env
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'PyTorch finds no GPU.'"
	$(BIN)/python -m pytest tests/test_gpu.py tests/test_plugin.py
	$(BIN)/python benchmarks/device.py

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: env
	$(BIN)/python benchmarks/run.py

wheel: env
	$(BIN)/python -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir dist .
