# Each target does its own set-up in .venv.
PYTHON ?= python3
BIN := .venv/bin
TORCH := torch==2.13.0
# PyPI's build of this is for CUDA, and takes 5.4 GB. So it is kept outside the checkout.
CUDA_TORCH := 2.14.1
NCCL_VENV ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/gputop-dist/torch-$(CUDA_TORCH)
CAPTURES ?= captures

.PHONY: kube conda demo bytecode test-quick test test-launchers test-pace test-causes \
	test-cluster test-logs test-warnings fuzz test-nccl test-nccl2 test-yama goldens test-gpu \
	gpu-wheels rehearse-gpu lint bench bench-against matrix manual screenshots

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/dev-ready: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# torch comes first and by itself, so that no other package picks a larger build of it.
.venv/demo-ready: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --editable '.[demo]'
	touch $@

.venv/launchers-ready: .venv/dev-ready .venv/demo-ready
	$(BIN)/pip install --quiet --editable '.[launchers]'
	touch $@

.venv/tools-ready: .venv/launchers-ready
	$(BIN)/pip install --quiet nvitop pystack uv
	touch $@

# The tests of --kube run these. Its Python is another than ours, as that of a job's image may be.
kube: .venv/kube/ready
.venv/kube/ready: | .venv/pyvenv.cfg
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv/kube --channel conda-forge \
		kubernetes-server=1.34 kubernetes-client=1.34 etcd python=3.13
	touch $@

# A test runs a job on this Python, with the torch of .venv.
conda: .venv/conda/ready
.venv/conda/ready: | .venv/pyvenv.cfg
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv/conda --channel conda-forge \
		python=$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_python_version())')
	touch $@

$(NCCL_VENV)/ready:
	$(PYTHON) -m venv $(NCCL_VENV)
	$(NCCL_VENV)/bin/pip install --quiet torch==$(CUDA_TORCH) numpy
	touch $@

# Exit statuses 3 and 4 are the verdicts that the demo is there to show.
demo: .venv/demo-ready
	$(BIN)/gputop-dist demo $(SCENARIO) || test $$? -gt 2

# Under PYTHONDONTWRITEBYTECODE, each of the hundreds of monitors would compile itself anew.
bytecode: .venv/dev-ready
	$(BIN)/python -m compileall -q gputop_dist

test-quick: bytecode
	GPUTOP_DIST_TEST_SEEDS=6 $(BIN)/pytest --numprocesses=2 --dist=worksteal -m 'not slow' \
		tests/unit tests/simulated

test: .venv/launchers-ready bytecode
	$(BIN)/pytest --numprocesses=2 --dist=loadgroup -m 'not (pace or launchers or causes)' \
		tests/unit tests/simulated tests/fuzz tests/live

test-launchers: .venv/launchers-ready bytecode
	$(BIN)/pytest -m launchers tests/live

test-pace: .venv/launchers-ready bytecode
	$(BIN)/pytest -m pace tests/live

test-causes: .venv/launchers-ready bytecode
	$(BIN)/pytest -m 'causes and not warnings' tests/live

# CI holds the recordings of these jobs, in tests/data/golden.
test-warnings: .venv/launchers-ready bytecode
	$(BIN)/pytest -m warnings tests/live

test-cluster: .venv/launchers-ready bytecode
	$(BIN)/pytest tests/cluster

# CI holds the logs that these jobs leave, in tests/data/logs.
test-logs: .venv/launchers-ready bytecode
	$(BIN)/pytest tests/logs

# The seeds start from the time, so each run tries new ones. A failure prints its seed.
FACTOR ?= 100
SEED ?= $(shell date +%s)
fuzz: bytecode
	GPUTOP_DIST_FUZZ_FACTOR=$(FACTOR) GPUTOP_DIST_FUZZ_SEED=$(SEED) \
		$(BIN)/pytest --numprocesses=2 --timeout=0 tests/fuzz

test-nccl: bytecode $(NCCL_VENV)/ready
	GPUTOP_DIST_TEST_PYTHON=$(NCCL_VENV)/bin/python $(BIN)/pytest tests/gpu

# From torch 2.15, a job that asks for NCCL gets nccl2. This shares that row's set-up with `matrix`.
test-nccl2: .venv/tools-ready bytecode
	python=$$($(BIN)/python -c 'from scripts import builds; print(builds.from_pypi("2.15.0", "3.11"))') \
		&& GPUTOP_DIST_TEST_PYTHON=$$python $(BIN)/pytest tests/gpu/test_verdicts.py

# As an ordinary user, on an emulated machine whose kernel has Yama. CI holds the recordings.
test-yama: .venv/tools-ready
	$(BIN)/python -m scripts.vm --yama $(CAPTURES)/yama tests/live/test_outside.py \
		tests/gpu/test_outside.py tests/live/test_allow.py -k 'from_outside or under_yama'

# A test that fails stops this, so no recording of a wrong verdict becomes golden.
goldens: export GPUTOP_DIST_TEST_CAPTURE := $(abspath $(CAPTURES))/goldens
goldens: .venv/launchers-ready bytecode kube conda
	rm -rf $(CAPTURES)/goldens
	$(BIN)/pytest tests/live tests/cluster tests/logs
	$(MAKE) --jobs=1 test-nccl test-nccl2
	$(BIN)/python -m scripts.golden replace $(CAPTURES)/goldens
	rm -r tests/data/logs && cp -r $(CAPTURES)/goldens/logs tests/data/logs

test-gpu:
	$(PYTHON) -m scripts.gpu_run $(CAPTURES) $(TESTS)

# For a GPU machine that has no network.
GPU_PYTHON ?= 3.12
gpu-wheels: .venv/dev-ready
	rm -rf wheels
	$(BIN)/pip download --quiet --dest wheels --only-binary :all: --python-version $(GPU_PYTHON) \
		. hatchling psutil pytest pytest-timeout

rehearse-gpu: .venv/tools-ready gpu-wheels
	$(BIN)/python -m scripts.gpu_rehearsal

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/tools-ready bytecode
	$(BIN)/python -m scripts.bench.local
	$(BIN)/python -m scripts.bench.reader
	$(BIN)/python -m scripts.bench.shares
	$(BIN)/python -m scripts.bench.generated
	$(BIN)/python -m scripts.bench.logs

bench-against: .venv/launchers-ready
	$(BIN)/python -m scripts.bench.against $(or $(COMMIT),HEAD)

matrix: .venv/tools-ready
	$(BIN)/python -m scripts.matrix

manual: .venv/launchers-ready
	$(BIN)/python -m scripts.manual causes
	$(BIN)/python -m scripts.manual schema
	$(BIN)/python -m scripts.manual samples

screenshots: .venv/launchers-ready $(NCCL_VENV)/ready
	GPUTOP_DIST_TEST_PYTHON=$(NCCL_VENV)/bin/python $(BIN)/python -m scripts.screenshots
