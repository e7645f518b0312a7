// Branches and loops, as steps that run their regions' executables in their scratch memory.
#include <algorithm>
#include <cstring>

#include "backends/cpu/executable.h"
#include "backends/cpu/lowering/lowering.h"
#include "backends/cpu/scheduling/hoisting.h"
#include "base/shape.h"
#include "ops/halt.h"
#include "ops/primitives.h"
#include "runtime/interruption.h"

namespace demitasse::cpu {
namespace {

using kernels::Arguments;
using Compiled = std::shared_ptr<const Executable>;

class Branch final : public kernels::Kernel {
 public:
  Branch(Compiled if_true, Compiled if_false)
      : if_true_(std::move(if_true)), if_false_(std::move(if_false)) {}

  void run(const Arguments& arguments) const override {
    const Executable& chosen = *arguments.input<bool>(0) ? *if_true_ : *if_false_;
    chosen.run({arguments.inputs + 1, arguments.outputs, arguments.scratch});
  }
  size_t scratch_bytes() const override {
    return std::max(if_true_->arena_bytes(), if_false_->arena_bytes());
  }
  std::string implementation() const override { return "branch"; }

 private:
  Compiled if_true_;
  Compiled if_false_;
};

/// The state lives in the step's outputs, where the body updates it in place.
class Repeat final : public kernels::Kernel {
 public:
  Repeat(Compiled condition, Compiled body, std::vector<size_t> state_bytes, size_t operands)
      : condition_(std::move(condition)),
        body_(std::move(body)),
        state_bytes_(std::move(state_bytes)),
        operands_(operands),
        table_bytes_(round_up(static_cast<int64_t>(operands * sizeof(void*)), Buffer::kAlignment)) {
  }

  void run(const Arguments& arguments) const override {
    auto** parameters = reinterpret_cast<const void**>(arguments.scratch);
    std::copy_n(arguments.inputs, operands_, parameters);
    for (size_t i = 0; i < state_bytes_.size(); ++i) {
      std::memcpy(arguments.outputs[i], arguments.inputs[i], state_bytes_[i]);
      parameters[i] = arguments.outputs[i];
    }
    std::byte* arena = arguments.scratch + table_bytes_;
    bool holds = false;
    void* const answer = &holds;
    while (condition_->run({parameters, &answer, arena}), holds) {
      runtime::Interruption::check();
      body_->run({parameters, arguments.outputs, arena});
    }
  }
  size_t scratch_bytes() const override {
    return table_bytes_ + std::max(condition_->arena_bytes(), body_->arena_bytes());
  }
  std::string implementation() const override { return "repeat"; }

 private:
  Compiled condition_;
  Compiled body_;
  std::vector<size_t> state_bytes_;
  size_t operands_;
  size_t table_bytes_;
};

/// The carry lives in the step's outputs. What depends on the other operands alone, such as packed
/// weights, is prepared in the first iteration.
class Scan final : public kernels::Kernel {
 public:
  Scan(Compiled body, const ir::Attributes& attributes, bool is_counted)
      : body_(std::move(body)),
        carries_(attributes.integer("carries")),
        sequences_end_(carries_ + attributes.integer("sequences")),
        length_(attributes.integer("length")),
        reverse_(attributes.flag("reverse")),
        is_counted_(is_counted) {
    const ir::Graph& region = *attributes.region("body");
    for (const ir::ValueId id : region.parameters)
      input_bytes_.push_back(byte_count(region.type(id)));
    for (const ir::ValueId id : region.outputs)
      output_bytes_.push_back(byte_count(region.type(id)));
    table_bytes_ =
        round_up((std::ssize(input_bytes_) + std::ssize(output_bytes_)) * int64_t{sizeof(void*)},
                 Buffer::kAlignment);
  }

  void run(const Arguments& arguments) const override {
    auto** parameters = reinterpret_cast<const void**>(arguments.scratch);
    void** outputs = reinterpret_cast<void**>(arguments.scratch) + input_bytes_.size();
    std::copy_n(arguments.inputs, input_bytes_.size(), parameters);
    for (size_t i = 0; i < carries_; ++i) {
      std::memcpy(arguments.outputs[i], arguments.inputs[i], input_bytes_[i]);
      parameters[i] = outputs[i] = arguments.outputs[i];
    }
    const int64_t turns =
        is_counted_ ? std::clamp<int64_t>(*arguments.input<int64_t>(sequences_end_), 0, length_)
                    : length_;
    for (size_t i = carries_; i < output_bytes_.size(); ++i) {
      std::memset(arguments.output(i) + turns * output_bytes_[i], 0,
                  (length_ - turns) * output_bytes_[i]);
    }
    for (int64_t step = 0; step < turns; ++step) {
      runtime::Interruption::check();
      const int64_t at = reverse_ ? turns - 1 - step : step;
      for (size_t i = carries_; i < sequences_end_; ++i) {
        parameters[i] = arguments.input(i) + at * input_bytes_[i];
      }
      for (size_t i = carries_; i < output_bytes_.size(); ++i) {
        outputs[i] = arguments.output(i) + at * output_bytes_[i];
      }
      body_->run({parameters, outputs, arguments.scratch + table_bytes_}, step > 0);
    }
  }
  size_t scratch_bytes() const override { return table_bytes_ + body_->arena_bytes(); }
  std::string implementation() const override { return "scan"; }

 private:
  Compiled body_;
  size_t carries_;
  size_t sequences_end_;
  int64_t length_;
  bool reverse_;
  bool is_counted_;
  std::vector<size_t> input_bytes_;
  std::vector<size_t> output_bytes_;
  size_t table_bytes_;
};

class Halt final : public kernels::Kernel {
 public:
  void run(const Arguments& arguments) const override {
    if (*arguments.input<bool>(0)) throw ops::Halted();
    *arguments.output<bool>(0) = false;
  }
  std::string implementation() const override { return "halt"; }
};

Compiled compile(Lowering& lowering, const ir::Node& node, std::string_view region,
                 const Signature& signature = {}) {
  return std::make_shared<Executable>(*node.attributes.region(region), signature,
                                      lowering.target());
}

/// Any loop may be interrupted, so no state may change before it. That alone does not move it.
void mark_as_loop(Step& step, bool has_checks) {
  step.may_fail = true;
  step.stays_in_order = !has_checks;
}

const LoweringRule kCondRule("cond", [](Lowering& lowering, const ir::Node& node) {
  const Compiled if_true = compile(lowering, node, "if_true");
  const Compiled if_false = compile(lowering, node, "if_false");
  Step step = whole_step(lowering, node);
  step.may_fail = if_true->may_fail() || if_false->may_fail();
  step.build = [=](const kernels::Target&, Share) {
    return std::make_unique<Branch>(if_true, if_false);
  };
  lowering.add(std::move(step));
});

const LoweringRule kHaltRule("halt_if", [](Lowering& lowering, const ir::Node& node) {
  Step step = whole_step(lowering, node);
  step.stays_in_order = true;
  step.build = [](const kernels::Target&, Share) { return std::make_unique<Halt>(); };
  lowering.add(std::move(step));
});

const LoweringRule kWhileRule("while", [](Lowering& lowering, const ir::Node& node) {
  Signature carried{.states_are_private = true};
  std::vector<size_t> state_bytes;
  for (size_t i = 0; i < node.results.size(); ++i) {
    carried.states.push_back({i, static_cast<int>(i)});
    state_bytes.push_back(byte_count(lowering.type(node.results[i])));
  }
  const Compiled condition = compile(lowering, node, "condition");
  for (auto i = static_cast<int>(node.results.size()); i < std::ssize(node.operands); ++i) {
    carried.steady_parameters.push_back(i);
  }
  Step step = whole_step(lowering, node);
  Lowered steps = simplify_and_lower(*node.attributes.region("body"), carried, lowering.target());
  hoist_preparation(steps, lowering, step.inputs);
  const Compiled body = std::make_shared<Executable>(steps, carried, lowering.target());
  mark_as_loop(step, condition->may_fail() || body->may_fail());
  step.build = [=, operands = step.inputs.size()](const kernels::Target&, Share) {
    return std::make_unique<Repeat>(condition, body, state_bytes, operands);
  };
  lowering.add(std::move(step));
});

void lower_scan(Lowering& lowering, const ir::Node& node) {
  const auto carries = static_cast<int>(node.attributes.integer("carries"));
  Signature signature{.states_are_private = true};
  for (int i = 0; i < std::ssize(node.operands); ++i) {
    if (i < carries) signature.states.push_back({static_cast<size_t>(i), i});
    if (i >= carries + node.attributes.integer("sequences"))
      signature.steady_parameters.push_back(i);
  }
  const Compiled body = compile(lowering, node, "body", signature);
  Step step = whole_step(lowering, node);
  mark_as_loop(step, body->may_fail());
  step.build = [body, node](const kernels::Target&, Share) {
    return std::make_unique<Scan>(body, node.attributes, node.is(ops::kCountedScan));
  };
  lowering.add(std::move(step));
}

const LoweringRule kScanRule("scan", lower_scan);
const LoweringRule kCountedScanRule("counted_scan", lower_scan);

}  // namespace
}  // namespace demitasse::cpu
