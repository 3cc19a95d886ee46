PYTHON ?= python3
# Nodes may be as old as this, so their code is tested on it too.
NODE_PYTHON ?= python3.9
# The ends of the supported range. The oldest is Ubuntu 24.04's; the newest needs a newer Python than farfleet does.
OLDEST_ANSIBLE ?= 2.16.3
NEWEST_ANSIBLE ?= 2.22.0
NEWEST_PYTHON ?= python3.13
ANSIBLE_TESTS ?= $(addprefix tests/playbooks/,test_rolling_commands.py test_audit.py test_capture.py test_mlu.py \
	test_conventions.py test_tags.py test_mishaps.py test_pull.py::test_a_node_follows_its_repository \
	test_reconcile.py::test_a_plain_task_plans_the_whole_pool_in_batches_of_one) \
	tests/plugin_utils/kubernetes/test_kubeconfig.py::test_a_server_is_trusted_as_by_kubectl \
	tests/plugin_utils/ansible_adapter tests/farfleet/validation/test_validate.py \
	tests/farfleet/validation/test_pools.py tests/docs/test_attributes.py
# These two have targets of their own. `test` and `test-slow` divide all the rest, so every test is in a target.
INSTALL_TESTS = tests/packaging
MANUAL_TESTS = tests/docs/test_outputs.py
OTHER_TESTS = $(addprefix --ignore=,$(INSTALL_TESTS) $(MANUAL_TESTS))
# One more than there are cores, since tests also wait for their tasks.
WORKERS ?= $(shell expr $$(nproc) + 1)
ON_ALL_CORES = --numprocesses $(WORKERS) --dist worksteal
DIST = dist
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# The tests start thousands of Pythons; each would compile the same files again.
unexport PYTHONDONTWRITEBYTECODE
# With this set, a node's Python reads each module from its standard input a byte at a time.
unexport PYTHONUNBUFFERED

.PHONY: demo test test-slow test-installs test-manual test-node test-ansible test-ansible-release test-galaxy test-system
.PHONY: lint reference collection sanity-ignores constraints

# Takes the command's flags, as in `make demo ARGS=--verbose`.
demo: .venv/product
	@.venv/bin/farfleet demo $(ARGS)

test: .venv/dev
	pytest $(ON_ALL_CORES) $(OTHER_TESTS) -m 'not slow'

test-slow: .venv/dev
	pytest $(ON_ALL_CORES) $(OTHER_TESTS) -m slow

test-installs: .venv/dev
	pytest $(ON_ALL_CORES) $(INSTALL_TESTS)

test-manual: .venv/dev
	pytest $(ON_ALL_CORES) $(MANUAL_TESTS)

test-node: .venv/dev
	uv venv --quiet --clear --python $(NODE_PYTHON) build/node-python
	uv pip install --quiet --python build/node-python pytest pytest-xdist hypothesis nvidia-ml-py tomlkit
	build/node-python/bin/python -m pytest $(ON_ALL_CORES) tests/module_utils tests/farfleet/simulator

test-ansible:
	$(MAKE) test-ansible-release RELEASE=$(OLDEST_ANSIBLE) RELEASE_PYTHON=.venv/bin/python
	$(MAKE) test-ansible-release RELEASE=$(NEWEST_ANSIBLE) RELEASE_PYTHON=$(NEWEST_PYTHON)

# Each ansible-core needs its own range of resolvelib, so that pin is left out too.
test-ansible-release: .venv/dev
	uv venv --quiet --clear --python $(RELEASE_PYTHON) build/ansible-$(RELEASE)
	grep -v -e ^ansible-core= -e ^resolvelib= constraints.txt | uv pip install --quiet --python build/ansible-$(RELEASE) \
		--constraint - --editable . ansible-core==$(RELEASE) pytest pytest-xdist hypothesis
	build/ansible-$(RELEASE)/bin/python -m pytest $(ON_ALL_CORES) $(ANSIBLE_TESTS)

test-galaxy: .venv/dev
	$(MAKE) collection REPOSITORY=https://example.com/farfleet DIST=build/galaxy
	.ci/check-collection build/galaxy/*.tar.gz $(NEWEST_PYTHON) $(NODE_PYTHON)

test-system: .venv/dev
	for step in tests/system/setup/*.sh; do sh "$$step" || exit; done
	pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder --override-ini addopts=--import-mode=importlib \
		tests/system

lint: .venv/dev
	ruff check
	ruff format --check
	mypy
	lint-imports
	ansible-lint

reference: .venv/product
	python docs/write_modules.py
	python docs/write_reference.py

# ansible-galaxy leaves out linked folders, so it is given a copy.
# Galaxy accepts only a tarball that names its repository: give REPOSITORY=URL.
collection: .venv/product
	rm -rf build/galaxy
	mkdir -p build/galaxy
	cp -RL collection build/galaxy/node
	$(if $(REPOSITORY),echo 'repository: $(REPOSITORY)' >> build/galaxy/node/galaxy.yml)
	ansible-galaxy collection build --force --output-path $(DIST) build/galaxy/node

# With no exceptions the check fails, and its log shows which are needed.
sanity-ignores: .venv/dev
	: > collection/tests/sanity/ignore-2.19.txt
	-$(MAKE) test-galaxy
	python .ci/write_sanity_ignores.py < build/check-collection/sanity.log

constraints: .venv/dev
	uv pip compile --quiet --universal --upgrade --extra dev --no-annotate --no-header pyproject.toml -o constraints.txt

# uv installs several times faster than pip, and the tests need it anyway.
.venv/product: pyproject.toml constraints.txt
	@echo Installing farfleet into .venv ...
	@test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	@.venv/bin/pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
	@.venv/bin/uv pip install --quiet --python .venv --constraint constraints.txt --editable .
	@touch $@

.venv/dev: pyproject.toml constraints.txt
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --constraint constraints.txt uv
	.venv/bin/uv pip install --quiet --python .venv --compile-bytecode --constraint constraints.txt --editable '.[dev]'
	touch .venv/product $@
