# Each target makes .venv first, with the Python of .python-version and the versions of constraints.txt.
BIN := .venv/bin
# Bytecode is compiled at installation because PYTHONDONTWRITEBYTECODE would leave every import slow.
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt

.PHONY: demo test lint bench pin

demo: .venv/installed
	$(BIN)/workbench demo

test: .venv/installed
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/peers
	$(BIN)/python -m benchmarks

pin: .venv/created
	echo '# The versions that make installs, written by `make pin`. pyproject.toml has the ranges.' > .venv/constraints.txt
	$(BIN)/uv pip compile --quiet --python $(BIN)/python --universal --only-binary :all: --no-header --no-annotate \
		--extra test pyproject.toml >> .venv/constraints.txt
	mv .venv/constraints.txt constraints.txt

.venv/created: .python-version
	@PYTHON='$(PYTHON)' sh scripts/create-venv.sh
	@touch $@

.venv/installed: .venv/created pyproject.toml constraints.txt
	$(INSTALL) --only-binary :all: --editable '.[test]'
	@$(BIN)/python -m compileall -q workbench models
	@touch $@

# The peers get no NumPy pin, because Numba supports a new NumPy late. One dependency of pomegranate has no wheel.
.venv/peers: .venv/installed
	grep -v '^numpy==' constraints.txt > .venv/peer-constraints.txt
	$(subst constraints.txt,.venv/peer-constraints.txt,$(INSTALL)) --editable '.[peers]'
	@touch $@
