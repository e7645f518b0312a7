// Ending a compiled loop from outside, as Ctrl-C must.
#pragma once

#include <chrono>
#include <functional>

#include "demitasse/error.h"

namespace demitasse::runtime {

/// The program has changed no variable, so it may be run again.
class Interrupted : public Error {
 public:
  Interrupted() : Error("The loop was interrupted.") {}
};

/// While one lives, this thread's loops ask `should_stop` ten times a second, the first time after
/// a tenth. It must take no lock, since the program holds the variables'. Null hides an outer one.
class Interruption {
 public:
  explicit Interruption(std::function<bool()> should_stop);
  ~Interruption();
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;

  /// Cheap enough for every turn of a loop. Throws Interrupted.
  static void check();

 private:
  std::function<bool()> should_stop_;
  Interruption* outer_;
  std::chrono::nanoseconds due_{};
};

}  // namespace demitasse::runtime
