PYTHON ?= python3
# Nodes may be as old as this, so their code is tested on it too.
NODE_PYTHON ?= python3.9
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# The tests start thousands of Pythons; each would compile the same files again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-node test-system lint reference collection constraints

demo: .venv/product
	farfleet demo

test: .venv/dev
	pytest --numprocesses auto --dist worksteal

test-node: .venv/dev
	uv venv --quiet --clear --python $(NODE_PYTHON) build/node-python
	uv pip install --quiet --python build/node-python pytest pytest-xdist hypothesis nvidia-ml-py tomlkit
	build/node-python/bin/python -m pytest --numprocesses auto --dist worksteal tests/node

test-system: .venv/dev
	for step in tests/system/setup/*.sh; do sh "$$step" || exit; done
	pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder --override-ini addopts=--import-mode=importlib \
		tests/system

lint: .venv/dev
	ruff check
	ruff format --check
	mypy
	ansible-lint

reference: .venv/product
	python docs/write_reference.py

# ansible-galaxy leaves out linked folders, so it is given a copy.
collection: .venv/product
	rm -rf build/galaxy
	mkdir -p build/galaxy
	cp -RL collection build/galaxy/node
	ansible-galaxy collection build --force --output-path dist build/galaxy/node

constraints: .venv/dev
	uv pip compile --quiet --universal --upgrade --extra dev --no-annotate --no-header pyproject.toml -o constraints.txt

.venv/product: pyproject.toml constraints.txt
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/dev: .venv/product
	.venv/bin/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
