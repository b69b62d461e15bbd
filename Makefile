PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test lint benchmark

demo: $(READY)
	$(BIN)/spkid-train hydra.run.dir=outputs/demo cache=outputs/demo-cache
	$(BIN)/spkid identify outputs/demo/model.safetensors --top 2 \
		$$(sed -n '2p;4p;6p' outputs/demo/predictions.csv | cut -d, -f1)

test: $(READY)
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/hadolint Dockerfile

benchmark: $(READY)
	$(BIN)/pip install --quiet --editable '.[peers]'
	$(BIN)/python -m experiments.benchmark $(LIST)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	@echo "Installing; PyTorch makes this take a few minutes."
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@
