# Each target sets up what it needs: a virtual environment in .venv, and builds under build/.

PYTHON ?= python3
VENV ?= .venv
BUILD ?= build
CMAKE_FLAGS ?=

BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
# Runs the checkout's Python packages, without installing them.
RUN := KERAS_BACKEND=demitasse PYTHONPATH=$(CURDIR)/python:$(CURDIR)/tools/site $(BIN)/python
CONFIGURE := $(BIN)/cmake -G Ninja --log-level=WARNING \
  $(if $(shell command -v ccache),-DCMAKE_CXX_COMPILER_LAUNCHER=ccache) $(CMAKE_FLAGS)
# For a build without Python: the headers of oneDNN, Eigen and PJRT that the environment holds.
HEADERS = -DDEMITASSE_ONEDNN_ROOT=$(abspath $(VENV)) \
  -DDEMITASSE_PACKAGES=$(shell $(BIN)/python -c 'import site; print(site.getsitepackages()[0])')
export DEMITASSE_BUILD := $(abspath $(BUILD))
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
CXX_FILES = $(shell find include src python tests bench examples -name '*.cpp' -o -name '*.h')

.PHONY: demo test test-cpp test-python test-peers lint format sanitize fuzz keras-suite
.PHONY: bench bench-long bench-ranks bench-scaling bench-serving bench-threads
.PHONY: cpp-example engine clean
.NOTPARALLEL:

demo: engine $(VENV)/has-demo
	$(RUN) examples/demo.py

test: test-cpp test-python

test-cpp: $(BUILD)/has-tests
	$(BIN)/cmake --build $(BUILD) -j $(JOBS)
	$(BIN)/ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure

test-python: engine $(VENV)/has-test
	$(RUN) -m pytest -q -n $(JOBS)
	$(RUN) -m pytest -q tests/python/tf
	$(RUN) -m pytest -q -n $(JOBS) tests/device -m "not slow"

# Arguments of pytest, such as "-k exchange".
PEER_TESTS ?=

test-peers: engine $(VENV)/has-suite
	$(RUN) -m pytest -q tests/peers $(PEER_TESTS)
	$(RUN) -m pytest -q tests/peers/tf $(PEER_TESTS) || test $$? = 5 # None was selected.

cpp-example: $(VENV)/has-build
	$(CONFIGURE) -B $(BUILD)/library $(HEADERS)
	$(BIN)/cmake --build $(BUILD)/library -j $(JOBS)
	tools/cpp_example.sh $(BUILD)/library

lint: $(BUILD)/has-tests $(VENV)/has-lint $(VENV)/has-test
	@$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	PYTHONPATH=python $(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/python tools/tidy.py $(BUILD)

format: $(VENV)/has-lint
	@$(BIN)/clang-format -i $(CXX_FILES)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

sanitize: $(VENV)/has-build
	$(CONFIGURE) -B $(BUILD)/sanitize -DDEMITASSE_SANITIZE=ON -DDEMITASSE_TESTS=ON $(HEADERS)
	$(BIN)/cmake --build $(BUILD)/sanitize -j $(JOBS)
	$(BIN)/ctest --test-dir $(BUILD)/sanitize -j $(JOBS) --output-on-failure

CLANG ?= clang++
FUZZ_SECONDS ?= 600

fuzz: $(VENV)/has-build
	$(CONFIGURE) -B $(BUILD)/fuzz -DCMAKE_CXX_COMPILER=$(CLANG) -DDEMITASSE_SANITIZE=ON \
	  -DDEMITASSE_FUZZ=ON
	$(BIN)/cmake --build $(BUILD)/fuzz -j $(JOBS)
	$(BIN)/python tools/fuzz.py $(BUILD)/fuzz $(FUZZ_SECONDS)

# Arguments of pytest, such as "losses -k ctc".
SUITE ?=

keras-suite: engine $(VENV)/has-suite
	$(RUN) tools/keras_suite.py $(BUILD)/keras-suite $(SUITE)

include make/*.mk

engine: $(BUILD)/has-engine
	$(BIN)/cmake --build $(BUILD) -j $(JOBS) --target _engine

clean:
	rm -rf $(BUILD) python/demitasse/_engine.*.so

$(BUILD)/has-engine: $(VENV)/has-build
	$(CONFIGURE) -B $(BUILD) -DDEMITASSE_PYTHON=ON -DPython_EXECUTABLE=$(BIN)/python
	touch $@

# Apart from the engine's, so that the demo has no need of GoogleTest.
$(BUILD)/has-tests: $(BUILD)/has-engine
	$(CONFIGURE) -B $(BUILD) -DDEMITASSE_TESTS=ON -DDEMITASSE_BENCHMARKS=ON
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python tools/install_group.py $*
	touch $@

# The peers to race, each in an environment of its own; the last two use no Keras.
# To use one that exists, set for example PEER_tensorflow=/path/to/python.
PEERS ?= tensorflow jax torch pytorch torch.compile
PEER_tensorflow ?= $(BUILD)/peers/tensorflow-cpu/bin/python
PEER_jax ?= $(BUILD)/peers/jax/bin/python
PEER_torch ?= $(BUILD)/peers/torchvision/bin/python
PEER_pytorch ?= $(PEER_torch)
PEER_torch.compile ?= $(PEER_torch)
# Arguments of bench/compare.py, such as "fashion --mode predict --batch-size 1".
BENCH ?=

bench: engine $(foreach peer,$(PEERS),$(PEER_$(peer)))
	$(RUN) bench/compare.py $(BENCH) --output $(BUILD)/results.json \
	  $(foreach peer,$(PEERS),--peer $(peer)=$(PEER_$(peer)))
	$(BIN)/python bench/report.py $(BUILD)/results.json --chart $(BUILD)/speed.svg

bench-threads: engine $(VENV)/has-threads
	$(RUN) bench/threads.py $(BENCH)

bench-serving: engine $(VENV)/has-serving
	$(RUN) bench/serving.py $(BENCH)

bench-long: engine $(VENV)/has-test
	$(RUN) bench/long_run.py $(BENCH)

bench-scaling: engine
	$(RUN) bench/scaling.py $(BENCH)

bench-ranks: engine $(VENV)/has-test
	$(RUN) bench/ranks.py

$(BUILD)/peers/%/bin/python:
	$(PYTHON) -m venv $(BUILD)/peers/$*
	$@ -m pip install --quiet 'keras==3.16.*' 'numpy<2.6' $* || { rm -rf $(BUILD)/peers/$*; exit 1; }
