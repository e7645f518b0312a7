// Running a program so that a signal, such as Ctrl-C's, can end its loops.
//
// Python's handlers cannot run inside a loop: they may use variables, whose lock the program holds.
// So the program is abandoned, which changes nothing, and starts again if no handler raises.
#include <array>
#include <csignal>

#include "bindings.h"
#include "platform/pipe.h"
#include "runtime/interruption.h"

namespace demitasse::python {
namespace {

/// For each signal, a handler that has returned without raising. A timer's would otherwise restart
/// a program for ever. Only the main thread uses this.
std::array<nb::handle, NSIG> harmless_handlers;

nb::object signal_function(const char* name) { return nb::module_::import_("signal").attr(name); }

/// Hears of each signal that Python catches, through its wake-up file, without needing the GIL.
class Listener {
 public:
  Listener() {
    if (pipe_.writing_end() < 0) return;
    try {
      previous_ = nb::cast<int>(set_wakeup_fd_(pipe_.writing_end()));
    } catch (const nb::python_error&) {
      return;  // Only the main thread handles signals.
    }
    listens_ = true;
  }

  ~Listener() {
    if (listens_) {
      Py_XDECREF(PyObject_CallFunction(set_wakeup_fd_.ptr(), "i", previous_));
      PyErr_Clear();
      has_heard();
    }
  }

  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

  /// Throws what a handler raises.
  void run_handlers() {
    if (!listens_) return;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    for (int number = 1; number < NSIG; ++number) {
      nb::handle& harmless = harmless_handlers[number];
      if (number == SIGINT || !(heard_[number] || harmless)) continue;
      nb::object handler = signal_function("getsignal")(number);
      if (heard_[number]) std::exchange(harmless, handler.inc_ref()).dec_ref();
      ignored_[number] = handler.is(harmless);
    }
    heard_ = {};
  }

  bool has_heard() {
    bool found = false;
    for (unsigned char number = 0; listens_ && pipe_.receive(number);) {
      // An event loop, such as a notebook's, learns of signals in this way too.
      if (previous_ >= 0) Pipe::send(previous_, number);
      if (number < NSIG && !ignored_[number]) found = heard_[number] = true;
    }
    return found;
  }

 private:
  nb::object set_wakeup_fd_ = signal_function("set_wakeup_fd");
  Pipe pipe_;
  int previous_ = -1;
  bool listens_ = false;
  std::array<bool, NSIG> heard_{};
  std::array<bool, NSIG> ignored_{};
};

std::optional<Tensors> attempt(const Program& program, const Tensors& arguments,
                               std::function<bool()> should_stop) {
  const nb::gil_scoped_release unlocked;
  const runtime::Interruption interruption(std::move(should_stop));
  try {
    return program(arguments);
  } catch (const runtime::Interrupted&) {
    return std::nullopt;
  }
}

}  // namespace

Tensors InterruptibleProgram::operator()(const Tensors& arguments) {
  // Listening takes system calls, so only a program that has once looped for long pays for it.
  if (!loops_long) {
    if (auto results = attempt(program, arguments, [] { return true; })) return *std::move(results);
    loops_long = true;
  }
  Listener listener;
  while (true) {
    listener.run_handlers();
    if (auto results = attempt(program, arguments, [&] { return listener.has_heard(); })) {
      return *std::move(results);
    }
  }
}

}  // namespace demitasse::python
