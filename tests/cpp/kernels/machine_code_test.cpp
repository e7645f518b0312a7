// Generated code among far addresses, callers' registers, and systems that refuse it.
#include <gtest/gtest.h>
#include <sys/mman.h>

#ifdef __linux__
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#endif

#include <array>
#include <cerrno>
#include <cmath>
#include <numeric>
#include <thread>

#include "backends/cpu/codegen/architecture.h"
#include "backends/cpu/codegen/tile_function.h"
#include "kernels/arrays.h"
#include "platform/executable_memory.h"

namespace demitasse::kernels::test {
namespace {

class MachineCode : public testing::Test {
 protected:
  void SetUp() override {
    if (!jit::has_architecture(target_.isa)) GTEST_SKIP() << "Loops are not compiled on this CPU.";
  }

  /// Squares whole numbers in rows that lie `stride` apart. Gives the name of what ran.
  std::string expect_squares(int64_t stride) const {
    constexpr int64_t kRows = 19, kColumns = 111;
    // Only the pages that hold rows are ever touched.
    const size_t bytes = 4 * (std::abs(stride) * (kRows - 1) + kColumns) + Buffer::kReadSlack;
    void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) throw std::bad_alloc();
    float* first = static_cast<float*>(pages) + (stride < 0 ? -stride * (kRows - 1) : 0);
    Values squares;
    for (int64_t i = 0; i < kRows * kColumns; ++i) {
      first[i / kColumns * stride + i % kColumns] = static_cast<float>(i);
      squares.push_back(static_cast<double>(i * i));
    }
    const KernelPointer kernel =
        make_loop({.shape = {kRows, kColumns},
                   .loads = {{0, DType::kFloat32, {stride, 1}}},
                   .terms = {{.operands = {0, -1, -1}},
                             {Term::Kind::kCall, "multiply", DType::kFloat32, {0, 0, -1}}},
                   .sinks = {{{0, DType::kFloat32, {kColumns, 1}}, 1}}},
                  target_);
    const Array result(DType::kFloat32, kRows * kColumns);
    run(*kernel, {first}, result.at(0));
    munmap(pages, bytes);
    EXPECT_TRUE(result.values() == squares) << "with a stride of " << stride;
    return kernel->implementation();
  }

  Target target_ = {supported_isas().back(), 1};
};

TEST_F(MachineCode, ReachesRowsAtAnyDistance) {
  for (const int64_t stride : {113, 1024, 2341, 16384, (1 << 20) + 1, (1 << 26) - 1}) {
    EXPECT_TRUE(expect_squares(stride).starts_with("compiled")) << stride;
    EXPECT_TRUE(expect_squares(-stride).starts_with("compiled")) << -stride;
  }
  // Eight of these rows span 2^31 bytes.
  expect_squares(1 << 26);
}

TEST_F(MachineCode, GivesWayToTheInterpreterWhileItIsDenied) {
  set_executable_memory_denied(true);
  const std::string denied = expect_squares(115);
  set_executable_memory_denied(false);
  EXPECT_TRUE(denied.starts_with("interpreted")) << denied;
  EXPECT_TRUE(expect_squares(115).starts_with("compiled"));
}

#ifdef __linux__
/// What systemd's MemoryDenyWriteExecute does, for this thread alone.
bool deny_executable_pages() {
  std::array<sock_filter, 6> rules = {{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog filter = {rules.size(), rules.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

TEST_F(MachineCode, GivesWayToTheInterpreterWhenLinuxRefuses) {
  std::string implementation;
  std::thread([&] {
    if (deny_executable_pages()) implementation = expect_squares(117);
  }).join();
  if (implementation.empty()) GTEST_SKIP() << "System calls cannot be filtered here.";
  EXPECT_TRUE(implementation.starts_with("interpreted")) << implementation;
}
#endif

#ifdef __aarch64__
/// x19 to x28, and then d8 to d15.
using Preserved = std::array<uint64_t, 18>;

/// Calls `function` with `state` in those registers, and gives what it left there.
Preserved call_with_registers(void* function, uintptr_t* table, int64_t rows, Preserved state) {
  const std::array<uint64_t, 4> call = {
      reinterpret_cast<uint64_t>(table), static_cast<uint64_t>(rows),
      reinterpret_cast<uint64_t>(function), reinterpret_cast<uint64_t>(state.data())};
  register const uint64_t* arguments asm("x0") = call.data();
  asm volatile(R"(
      ldp x2, x3, [x0, 16]
      ldp x0, x1, [x0]
      str x3, [sp, -16]!
      ldp x19, x20, [x3]
      ldp x21, x22, [x3, 16]
      ldp x23, x24, [x3, 32]
      ldp x25, x26, [x3, 48]
      ldp x27, x28, [x3, 64]
      add x3, x3, 80
      ld1 {v8.1d, v9.1d, v10.1d, v11.1d}, [x3], 32
      ld1 {v12.1d, v13.1d, v14.1d, v15.1d}, [x3]
      blr x2
      ldr x3, [sp], 16
      stp x19, x20, [x3]
      stp x21, x22, [x3, 16]
      stp x23, x24, [x3, 32]
      stp x25, x26, [x3, 48]
      stp x27, x28, [x3, 64]
      add x3, x3, 80
      st1 {v8.1d, v9.1d, v10.1d, v11.1d}, [x3], 32
      st1 {v12.1d, v13.1d, v14.1d, v15.1d}, [x3])"
               : "+r"(arguments)
               :
               : "memory", "cc", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11",
                 "x12", "x13", "x14", "x15", "x16", "x17", "x19", "x20", "x21", "x22", "x23", "x24",
                 "x25", "x26", "x27", "x28", "x30", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7",
                 "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15", "v16", "v17", "v18", "v19",
                 "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28", "v29", "v30",
                 "v31");
  return state;
}

TEST_F(MachineCode, PreservesTheRegistersThatItsCallerKeeps) {
  constexpr int64_t kRows = 9, kColumns = 35;
  // Every power is live until the stores, so the most of them take all registers and the stack.
  for (const int powers : {1, 2, 9, 40}) {
    LoopSpec spec = {.shape = {kRows, kColumns},
                     .loads = {{0, DType::kFloat32, {kColumns, 1}}},
                     .terms = {{.operands = {0, -1, -1}}}};
    const Array twos(DType::kFloat32, Values(kRows * kColumns, 2));
    std::vector<uintptr_t> table = {reinterpret_cast<uintptr_t>(twos.at(0))};
    std::vector<Array> results;
    for (int i = 0; i < powers; ++i) {
      spec.terms.push_back({Term::Kind::kCall, "multiply", DType::kFloat32, {i, 0, -1}});
      spec.sinks.push_back({{i, DType::kFloat32, {kColumns, 1}}, i + 1});
      const Array& result = results.emplace_back(DType::kFloat32, kRows * kColumns);
      table.push_back(reinterpret_cast<uintptr_t>(result.at(0)));
    }
    const std::shared_ptr<void> function =
        make_executable(jit::generate_tile_function(spec, target_.isa, kRows, kColumns));
    ASSERT_NE(function, nullptr);
    Preserved state{};
    std::iota(state.begin(), state.end(), 0x0123456789abcdef);
    EXPECT_EQ(call_with_registers(function.get(), table.data(), kRows, state), state);
    for (int i = 0; i < powers; ++i) {
      EXPECT_TRUE(results[i].values() == Values(kRows * kColumns, std::ldexp(4, i))) << i;
    }
  }
}
#endif

}  // namespace
}  // namespace demitasse::kernels::test
