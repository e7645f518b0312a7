# GPUs and TPUs: see docs/accelerators.md.

.PHONY: check-cuda-compile check-device device-bundle

DEVICE ?= pjrt:cuda
# Arguments of tools/check_device.py or tools/check_cuda_compile.py, such as "--workloads fashion".
CHECK ?=

check-device: $(BUILD)/has-tests $(VENV)/has-test $(if $(filter pjrt:cuda,$(DEVICE)),$(VENV)/has-cuda)
	$(BIN)/cmake --build $(BUILD) -j $(JOBS)
	$(RUN) tools/check_device.py $(DEVICE) $(BUILD)/tests/cpp/demitasse_tests \
	  --report $(BUILD)/device-report.md $(CHECK)

# For a machine with no network. It needs the version of Python that PYTHON is here.
device-bundle: $(BUILD)/has-tests
	$(BIN)/cmake --build $(BUILD) -j $(JOBS) --target _engine demitasse_tests
	$(BIN)/python tools/device_bundle.py $(BUILD)/tests/cpp/demitasse_tests $(BUILD)/device-bundle

# Apart from the environment, where JAX would try to start the plug-in.
CUDA_TOOLS := $(BUILD)/cuda
# Older plug-ins cannot ask cuDNN for a kernel without a GPU, and this one cannot ask a newer cuDNN.
CUDA_PACKAGES := 'jax-cuda13-pjrt==0.12.1' 'nvidia-cudnn-cu13==9.23.*' nvidia-cuda-nvcc \
  nvidia-cuda-nvrtc nvidia-nvjitlink

check-cuda-compile: engine $(CUDA_TOOLS)/packages $(CUDA_TOOLS)/compile $(CUDA_TOOLS)/libcuda.so.1
	$(RUN) tools/check_cuda_compile.py $(CUDA_TOOLS) $(CHECK)

$(CUDA_TOOLS)/packages: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --target $@ $(CUDA_PACKAGES)

$(CUDA_TOOLS)/compile: tools/cuda/compile.cpp src/backends/pjrt/compile_options.cpp | $(VENV)/has-build
	mkdir -p $(@D)
	$(CXX) -std=c++23 -Isrc $^ -o $@ -ldl \
	  -I$$($(BIN)/python -c 'import xla_plugins.xla_cpu_pjrt as x; print(x.__path__[0])')/include

$(CUDA_TOOLS)/libcuda.so.1: tools/cuda/driver.cpp
	mkdir -p $(@D)
	$(CXX) -shared -fPIC $< -o $@
