# Each target sets up what it needs in .venv. TORCH names the release to install there.
PYTHON ?= python3
TORCH ?= torch==2.13.0
VLLM ?= vllm==0.36.0
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

export TORCHKEM_NATIVE ?= 1
# Many tests start Python again, and would compile Transformers each time.
unexport PYTHONDONTWRITEBYTECODE

# Spinning OpenMP threads would starve the other workers.
TEST := OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -q --numprocesses auto --dist worksteal
# These checks fail, and do not skip, when a tool or a GPU is missing.
CHECK := $(BIN)/python -m pytest -q --slow --no-skips

.PHONY: help demo test test-long test-wheel test-arm bench reproduce plots build lint wheel clean
.PHONY: constant-time counters sanitize sanitize-gpu volume volume-gpu limits fuzz vllm

help: ## list these targets
	@sed -n 's/^\([a-z-]*\):.*## /  make \1\t/p' Makefile | expand -t 22

demo: build ## run a batched key exchange, on the GPU if there is one
	@$(BIN)/python examples/batched_key_exchange.py

test: build $(VENV)/.frameworks ## run the tests, but for the long ones; ARGS goes to pytest
	$(TEST) -m 'not long' $(ARGS)

test-long: build $(VENV)/.frameworks ## run the long ones, which start other processes: training jobs, kills, valgrind
	$(TEST) -m long $(ARGS)

test-wheel: ## test the wheel in dist/ outside the checkout, on the releases that PYTHON and TORCH name
	.ci/test-wheel '$(PYTHON)' '$(TORCH)'

test-arm: ## cross-compile for aarch64, and test the kernels under qemu
	PYTHON='$(PYTHON)' .ci/test-arm $(ARGS)

bench: build $(VENV)/.frameworks ## measure against the targets and peers; ARGS names suites
	$(BIN)/python -m benchmarks $(ARGS)

reproduce: build ## measure the papers' published gains again; needs a GPU
	$(BIN)/python -m benchmarks published --json build/published.json

plots: build ## draw docs/plots from the benchmark.json that `make bench` wrote
	$(BIN)/pip install -q --no-build-isolation -e '.[plots]'
	$(BIN)/python -m benchmarks.plots

constant-time: TORCHKEM_NATIVE = 0
constant-time: build ## look for secret branches, addresses and divisions; needs valgrind, clang and cuobjdump
	$(CHECK) tests/assurance/test_constant_time.py $(ARGS)

counters: build ## compare the GPU's hardware counters across secrets
	$(CHECK) tests/assurance/test_counters.py $(ARGS)

sanitize: build ## run the CPU kernels under ASan and UBSan
	$(TEST) --slow --no-skips tests/assurance/test_sanitizers.py -m 'not cuda' $(ARGS)

sanitize-gpu: build ## run the CUDA kernels under compute-sanitizer
	$(CHECK) tests/assurance/test_sanitizers.py -m cuda $(ARGS)

volume: build ## many cases and calls on each CPU level
	$(CHECK) tests/assurance/test_volume.py -m 'not cuda' $(ARGS)

volume-gpu: build ## the same on each engine, and a billion round trips
	$(CHECK) tests/assurance/test_volume.py -m cuda $(ARGS)

limits: build ## refuse input past each limit under a memory cap, and measure growth below them
	$(CHECK) tests/test_limits.py -m 'not cuda' $(ARGS)
	$(BIN)/python -m benchmarks growth --json build/growth.json

fuzz: build ## fuzz each parser for a minute with atheris; ARGS may be --seconds N
	$(BIN)/pip install -q --no-build-isolation -e '.[fuzz]'
	$(BIN)/python tests/fuzz.py $(ARGS)

vllm: ## test the vLLM loader, in an environment of its own; VLLM names the release
	$(MAKE) build VENV=.venv-vllm TORCH='$(VLLM)'
	.venv-vllm/bin/python -m pytest -q --slow tests/test_vllm.py $(ARGS)

build: $(VENV)/.tools ## compile for this processor and, with nvcc, for the GPUs that are here
	@$(BIN)/python setup.py -q build_ext --inplace
	@$(MAKE) -s $(VENV)/.installed

lint: build ## ruff, mypy and clang-format
	$(BIN)/pip install -q --no-build-isolation -e '.[lint]'
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $$(find csrc -type f) tests/assurance/*.cpp tests/assurance/*.cu tests/assurance/*.h

wheel: TORCHKEM_NATIVE = 0
wheel: export TORCHKEM_CUDA ?= 1
wheel: export TORCH_CUDA_ARCH_LIST ?= 8.0 8.6 8.9 9.0 10.0 12.0+PTX
wheel: $(VENV)/.tools ## build a manylinux wheel for sm_80 to sm_120, and an sdist, in dist/
	$(BIN)/pip install -q auditwheel patchelf
	rm -rf dist build/dist build/lib.*
	$(BIN)/python -m build --no-isolation --sdist --wheel --outdir build/dist
	PATH="$(BIN):$$PATH" auditwheel repair --exclude libtorch_cpu.so --wheel-dir dist build/dist/*.whl
	mv build/dist/*.tar.gz dist

clean: ## remove everything that was built or installed here
	rm -rf .venv .venv-vllm build dist torchkem/*.so torchkem.egg-info

$(VENV)/.tools:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install '$(TORCH)' numpy 'setuptools>=77' ninja build
	@touch $@

# s3fs pins botocore. Asked for just any boto3, pip would break that pin, or take an s3fs from before it.
$(VENV)/.frameworks: pyproject.toml | build
	$(BIN)/pip install -q --no-compile --no-build-isolation -e '.[frameworks]' \
		"boto3==$$($(BIN)/python -c 'import botocore; print(botocore.__version__)')"
	@touch $@

$(VENV)/.installed: pyproject.toml
	$(BIN)/pip install -q --no-build-isolation -e '.[test]'
	@touch $@
