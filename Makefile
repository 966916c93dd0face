PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt
EXTRAS = $(shell $(BIN)/python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies'], sep=',')")
# On Linux, torch comes with CUDA. For the CPU's alone, set this to the --index-url that
# pytorch.org gives for it.
TORCH_INDEX ?=

.PHONY: install demo test lint

install: .venv/installed

$(BIN)/pip:
	@$(PYTHON) -c "import sys; (3, 11) <= sys.version_info < (3, 15) or sys.exit('The versions in constraints.txt need Python 3.11 to 3.14. Try: make PYTHON=python3.11')"
	$(PYTHON) -m venv .venv

define install_with
	$(if $(TORCH_INDEX),$(INSTALL) --no-deps --index-url "$(TORCH_INDEX)" torch torchvision)
	$(INSTALL) --editable ".[$(1)]"
	touch $@
endef

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(call install_with,$(EXTRAS))

.venv/installed-for-demo: pyproject.toml constraints.txt | $(BIN)/pip
	$(call install_with,demo)

demo: .venv/installed-for-demo
	$(BIN)/budwood demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
