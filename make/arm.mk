# Arm under emulation. These need Debian's qemu-user, and micromamba for the cross compiler.

.PHONY: arm-tests test-arm test-arm-quick check-arm-peaks

ARM_TOOLCHAIN := $(abspath $(BUILD))/release/gcc-linux-aarch64
ARM_TOOL_PREFIX := $(ARM_TOOLCHAIN)/bin/aarch64-conda-linux-gnu-
# The full run takes conda-forge's qemu. Debian 12's multiplies bytes wrongly with SME, and cannot
# follow a test that starts itself again.
NEW_QEMU := $(abspath $(BUILD))/qemu/bin/qemu-execve-aarch64
EVERY_EXTENSION := max,sme-default-vector-length=64
WITHOUT_SME := max,sme=off
QUICK_ARM_TESTS := ByteProducts.*:FewRows.*:CodedProducts.OfOneRow*:MatmulKernel.EveryTileShape:$\
  MatmulKernel.Rounds*:CompiledLoop.*:MachineCode.*
# Each of these would take many minutes, and has a smaller twin.
ALL_BUT_LARGE := -Fused/LargeSteps.*
PRODUCT_TESTS := MatmulKernel.*:ConvKernels.*
FEW_RANDOM_TESTS := DEMITASSE_FUZZ_SECONDS=30 DEMITASSE_FUZZ_PROGRAMS=25
MCA ?= llvm-mca-22

# Runs the tests that match $(3) in JOBS processes, with the emulator $(1), the CPU $(2) and the
# settings $(4).
emulate = seq 0 $$(($(JOBS) - 1)) | xargs -P $(JOBS) -I {} \
  env GTEST_TOTAL_SHARDS=$(JOBS) GTEST_SHARD_INDEX={} QEMU_CPU=$(2) $(4) \
  QEMU_LD_PREFIX=$(ARM_TOOLCHAIN)/aarch64-conda-linux-gnu/sysroot QEMU_EXECVE=$(1) $(1) \
  $(BUILD)/arm/tests/cpp/demitasse_tests --gtest_brief=1 --gtest_filter='$(3)'

test-arm: arm-tests $(NEW_QEMU) test-arm-wheel
	$(call emulate,$(NEW_QEMU),neoverse-n1,$(ALL_BUT_LARGE),DEMITASSE_ISA=neon $(FEW_RANDOM_TESTS))
	$(call emulate,$(NEW_QEMU),$(EVERY_EXTENSION),$(ALL_BUT_LARGE),DEMITASSE_ISA=sme $(FEW_RANDOM_TESTS))
	$(call emulate,$(NEW_QEMU),$(EVERY_EXTENSION),$(PRODUCT_TESTS),DEMITASSE_ISA=neon_bf16)
	$(call emulate,$(NEW_QEMU),cortex-a72,$(QUICK_ARM_TESTS))

test-arm-quick: arm-tests
	$(call emulate,qemu-aarch64,neoverse-n1,$(QUICK_ARM_TESTS))
	$(call emulate,qemu-aarch64,$(WITHOUT_SME),$(QUICK_ARM_TESTS))

check-arm-peaks: arm-tests
	$(BIN)/python tools/arm_peaks.py $(BUILD)/arm --mca $(MCA) \
	  --objdump $(ARM_TOOL_PREFIX)objdump

arm-tests: $(VENV)/has-build $(ARM_TOOLCHAIN)/ready
	$(CONFIGURE) -B $(BUILD)/arm --toolchain cmake/toolchains/aarch64-linux.cmake \
	  -DCMAKE_CXX_COMPILER=$(ARM_TOOL_PREFIX)g++ -DCMAKE_C_COMPILER=$(ARM_TOOL_PREFIX)gcc \
	  -DDEMITASSE_TESTS=ON $(HEADERS)
	$(BIN)/cmake --build $(BUILD)/arm -j $(JOBS) --target demitasse_tests

$(NEW_QEMU):
	micromamba create --quiet --yes --prefix $(abspath $(BUILD))/qemu --override-channels \
	  --channel conda-forge 'qemu-execve-aarch64=10.*'
