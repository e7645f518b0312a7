#include <algorithm>

#include "base/message.h"
#include "demitasse/ops/elementwise.h"
#include "serialization/model_file.h"

namespace demitasse {

struct ExportedModel::State {
  explicit State(const std::string& path) : file(serialization::ModelFile::load(path)) {}

  Tensors apply(std::string_view name, Tensors arguments) const {
    const Shape sizes = file.sizes_for(name, ir::types_of(arguments));
    if (sizes[0] == 0) fail(name, "the batch is empty");
    if (std::ranges::count(sizes, 0) > 0) fail(name, "an input is empty");
    const runtime::TracedFunction program = file.program(name, sizes);
    if (arguments.size() != program.argument_count()) {
      fail(name, "it takes ", program.argument_count(), " tensors, not ", arguments.size());
    }
    for (size_t i = 0; i < arguments.size(); ++i) {
      const TensorType& expected = program.graph.type(program.graph.parameters[i]);
      if (arguments[i].shape() != expected.shape ||
          (is_float(arguments[i].dtype()) && !is_float(expected.dtype))) {
        fail(name, "tensor ", i, " must be a ", expected, ", not a ", arguments[i].type());
      }
      arguments[i] = cast(arguments[i], expected.dtype);
    }
    return program.run_inline(arguments);
  }

  Function compiled(std::string_view name) const {
    return jit([this, name](const Tensors& arguments) { return apply(name, arguments); },
               Parallelism::kData);
  }

  serialization::ModelFile file;
  Function predict = compiled("predict");
  Function train_step = compiled("train_step");
};

ExportedModel::ExportedModel(const std::string& path) : state_(std::make_shared<State>(path)) {}

std::vector<TensorType> ExportedModel::input_types() const {
  return state_->file.argument_types("predict");
}

Tensors ExportedModel::predict(const Tensors& inputs) const { return state_->predict(inputs); }
bool ExportedModel::can_train() const { return state_->file.has_program("train_step"); }

std::map<std::string, Tensor> ExportedModel::train_step(const Tensors& batch) const {
  if (!can_train()) fail("train_step", "the model was not compiled when it was exported");
  const Tensors results = state_->train_step(batch);
  const std::vector<std::string> names = state_->file.result_names("train_step");
  std::map<std::string, Tensor> logs;
  for (size_t i = 0; i < names.size(); ++i) logs[names[i]] = results[i];
  return logs;
}

void ExportedModel::save(const std::string& path) const {
  save_safetensors(path, state_->file.contents());
}

}  // namespace demitasse
