#include "backends/cpu/scheduling/hoisting.h"

#include <algorithm>

#include "demitasse/transforms.h"

namespace demitasse::cpu {

std::vector<bool> preparing_steps(const Lowered& lowered) {
  std::vector<bool> steady(lowered.buffers.size());
  for (size_t id = 0; id < steady.size(); ++id) steady[id] = lowered.buffers[id].steady;
  std::vector<bool> steps;
  for (const Step& step : lowered.steps) {
    bool prepares =
        !(step.may_fail && (step.is_opaque || step.stays_in_order)) && !step.inputs.empty();
    // What is prepared stays in memory, so it may not be much larger than what it is made from.
    int64_t allowance = 64 << 10;
    for (const Access& input : step.inputs) {
      prepares = prepares && steady[input.buffer];
      allowance += 8 * lowered.buffers[input.buffer].bytes;
    }
    for (const Access& output : step.outputs) {
      allowance -= lowered.buffers[output.buffer].bytes;
      prepares =
          prepares && allowance >= 0 && std::ranges::count(lowered.outputs, output.buffer) == 0;
    }
    for (const Access& output : step.outputs) steady[output.buffer] = prepares;
    steps.push_back(prepares);
  }
  return steps;
}

void hoist_preparation(Lowered& body, Lowering& outer, std::vector<Access>& inputs) {
  const std::vector<bool> prepares = preparing_steps(body);
  std::vector<BufferId> moved(body.buffers.size(), -1);
  const auto move_out = [&](Access& access) {
    BufferId& own = moved[access.buffer];
    BufferInfo info = body.buffers[access.buffer];
    if (own < 0)
      own = info.parameter >= 0 ? inputs[info.parameter].buffer : outer.adopt(std::move(info));
    access.buffer = own;
  };
  std::vector<Step> steps = std::exchange(body.steps, {});
  for (size_t index = 0; index < steps.size(); ++index) {
    Step& step = steps[index];
    if (!prepares[index]) {
      body.steps.push_back(std::move(step));
      continue;
    }
    std::ranges::for_each(step.inputs, move_out);
    std::ranges::for_each(step.outputs, move_out);
    const LayerScope layer(step.layer);
    outer.add(std::move(step));
  }
  for (const Step& step : body.steps) {
    for (const Access& input : step.inputs) {
      BufferInfo& info = body.buffers[input.buffer];
      if (moved[input.buffer] < 0 || info.parameter >= 0 || info.constant) continue;
      info.parameter = static_cast<int>(inputs.size());
      inputs.push_back({moved[input.buffer]});
    }
  }
  for (BufferInfo& info : body.buffers) info.steady = false;
}

}  // namespace demitasse::cpu
