# Wheels, and the checks of other platforms and of installing. They run on x86-64 Linux, and take
# their compilers and Pythons from conda-forge.

.PHONY: wheel wheel-x86_64 wheel-aarch64 sdist
.PHONY: check-install bench-wheel check-macos test-arm-wheel

RELEASE := $(abspath $(BUILD))/release
MICROMAMBA = $(or $(shell command -v micromamba),$(error This target needs micromamba on the PATH. \
  Install it from conda-forge, or with your system's package manager))
FROM_CONDA = $(MICROMAMBA) create --quiet --yes --override-channels -c conda-forge -p $(@D)
# Their Python code serves every version of Python.
BUILD_PACKAGES = $(shell $(BIN)/python -c 'import site; print(site.getsitepackages()[0])')

wheel: wheel-x86_64 wheel-aarch64

sdist: $(VENV)/has-build $(VENV)/has-release
	rm -f dist/demitasse-*.tar.gz
	$(BIN)/python -m build --sdist --no-isolation
	$(BIN)/twine check --strict dist/demitasse-*.tar.gz

wheel-x86_64: $(RELEASE)/gcc-linux-64/ready
wheel-aarch64: $(RELEASE)/gcc-linux-aarch64/ready \
  $(RELEASE)/linux-aarch64/3.11/ready $(RELEASE)/linux-aarch64/3.12/ready
wheel-x86_64 wheel-aarch64: wheel-%: sdist \
  $(RELEASE)/linux-64/3.11/ready $(RELEASE)/linux-64/3.12/ready
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(BIN)/python tools/build_wheels.py $* $(RELEASE) dist

check-install: wheel-x86_64
	$(BIN)/python tools/check_install.py dist $(RELEASE)/linux-64 $(RELEASE)/installed
	$(RACE_BUILDS)

# After check-install, this repeats its race of the wheel against the build from source.
RACE_BUILDS = $(BIN)/python bench/builds.py $(RELEASE)/installed/wheel $(RELEASE)/installed/git $(BENCH)
bench-wheel:
	$(RACE_BUILDS)

test-arm-wheel: wheel-aarch64 $(RELEASE)/debian-arm64/ready
	$(BIN)/python tools/check_arm_wheel.py dist $(RELEASE)/debian-arm64

check-macos: $(VENV)/has-build $(VENV)/has-macos \
  $(RELEASE)/linux-64/3.12/ready $(RELEASE)/osx-arm64/3.12/ready
	PYTHONPATH=$(BUILD_PACKAGES) $(CONFIGURE) -B $(BUILD)/macos \
	  --toolchain cmake/toolchains/arm64-macos.cmake -DDEMITASSE_PYTHON=ON \
	  -DDEMITASSE_REQUIRE_HEADERS=ON -DSKBUILD_SABI_COMPONENT=Development.SABIModule \
	  -DPython_EXECUTABLE=$(RELEASE)/linux-64/3.12/bin/python \
	  -DPython_INCLUDE_DIR=$(RELEASE)/osx-arm64/3.12/include/python3.12
	PYTHONPATH=$(BUILD_PACKAGES) $(BIN)/cmake --build $(BUILD)/macos -j $(JOBS) --target _engine \
	  -- -k 0

# The C library is as old as manylinux_2_28 asks. GCC 15 is conda-forge's newest cross compiler.
$(RELEASE)/gcc-%/ready:
	$(FROM_CONDA) 'gxx_impl_$*>=$(if $(filter linux-64,$*),16,15)' sysroot_$*=2.28
	touch $@

$(RELEASE)/linux-64/%/ready:
	$(FROM_CONDA) python=$*
	touch $@

# Only the headers of these are used.
$(RELEASE)/linux-aarch64/%/ready:
	$(FROM_CONDA) --platform linux-aarch64 --no-deps python=$*
	touch $@

$(RELEASE)/osx-arm64/%/ready:
	CONDA_OVERRIDE_OSX=14 $(FROM_CONDA) --platform osx-arm64 --no-deps python=$*
	touch $@

$(RELEASE)/debian-arm64/ready:
	tools/unpack_arm64.sh $(@D) python3.11 libstdc++6
	touch $@
