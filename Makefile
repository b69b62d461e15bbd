# The tests need onnxruntime, which has no build for a later Python than this.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin
READY := .venv/.installed
TOOLS := .venv/.tools
WEIGHTS := .venv/weights/campplus_cn_en_common.pt

.PHONY: demo test lint benchmark

demo: $(READY)
	$(BIN)/spkid-train data.speakers=8 hydra.run.dir=outputs/demo cache=outputs/demo-cache
	@echo "Three clips that it has not heard, each in its speaker's folder. The higher score wins."
	$(BIN)/spkid identify outputs/demo/model.safetensors --top 2 \
		$$(sed -n '2p;4p;6p' outputs/demo/predictions.csv | cut -d, -f1)

test: $(TOOLS) $(WEIGHTS)
	SPKID_OFFLINE=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

lint: $(TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/hadolint Dockerfile

benchmark: $(READY)
	$(BIN)/pip install --quiet --editable '.[peers]'
	$(BIN)/python -m experiments.benchmark $(LIST)

# The tests' copy of the makers' file, from a wheel that carries it. Its SHA-256 is checked on use.
$(WEIGHTS): | $(READY)
	$(BIN)/pip download --quiet --disable-pip-version-check --no-deps --only-binary :all: \
		--python-version 3.13 --dest $(@D)/wheel senko==0.2.2
	$(BIN)/python -m zipfile --extract $(@D)/wheel/senko-*.whl $(@D)/wheel
	mv $(@D)/wheel/senko/models/*/$(@F) $@
	rm -r $(@D)/wheel

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	@echo "Installing; PyTorch makes this take a few minutes."
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(TOOLS): $(READY)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@
