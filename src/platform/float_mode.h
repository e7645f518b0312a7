// The processor's floating-point mode, which each thread has for itself.
#pragma once

#include <cstdint>

namespace demitasse {

/// While one lives, this thread rounds to nearest, traps nothing, and flushes subnormals or not.
/// Afterwards its mode and its exception flags are as they were.
///
/// Flushing takes subnormal operands and results as zero. It applies to float64 as well, and to
/// comparisons, but not to conversions to and from float16.
class FloatMode {
 public:
  explicit FloatMode(bool flushes) : outer_(read()) {
    const State wanted = (outer_ & ~kControls) | kUsual | (flushes ? kFlushing : 0);
    if (wanted != outer_) write(wanted);
  }
  ~FloatMode() {
    if (read() != outer_) write(outer_);
  }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

  static bool flushes() { return (read() & kFlushing) != 0; }

 private:
#if defined(__x86_64__)
  using State = uint32_t;  // MXCSR
  static constexpr State kControls = 0xffc0, kUsual = 0x1f80, kFlushing = 0x8040;

  static State read() {
    State state = 0;
    asm volatile("stmxcsr %0" : "=m"(state) : : "memory");
    return state;
  }
  static void write(State state) { asm volatile("ldmxcsr %0" : : "m"(state) : "memory"); }
#elif defined(__aarch64__)
  using State = uint64_t;  // FPCR in the lower half, and FPSR in the upper.
  static constexpr State kControls = 0xffffffff, kUsual = 0, kFlushing = 1 << 24;

  static State read() {
    State control = 0, status = 0;
    asm volatile("mrs %0, fpcr\n\tmrs %1, fpsr" : "=r"(control), "=r"(status) : : "memory");
    return status << 32 | control;
  }
  static void write(State state) {
    asm volatile("msr fpcr, %0\n\tmsr fpsr, %1"
                 :
                 : "r"(state & kControls), "r"(state >> 32)
                 : "memory");
  }
#else
  using State = uint32_t;
  static constexpr State kControls = 0, kUsual = 0, kFlushing = 0;

  static State read() { return 0; }
  static void write(State /*state*/) {}
#endif

  State outer_;
};

}  // namespace demitasse
