#include "demitasse/distributed.h"

#include <algorithm>
#include <cstring>

#include "base/message.h"
#include "base/shape.h"
#include "distributed/world.h"
#include "ir/tensor_state.h"
#include "ir/variable_state.h"

namespace demitasse::distributed {
namespace {

void check_alike(const std::vector<Variable>& variables) {
  std::string types;
  for (const Variable& variable : variables) types += concat(variable.type(), "\n");
  const std::string first = mpi::announce("the sharing of variables", types);
  // One more than the position of the first variable that differs.
  const auto differing = std::ranges::mismatch(types, first).in1;
  const std::vector<int64_t> verdicts =
      mpi::gather(types == first ? 0 : 1 + std::count(types.begin(), differing, '\n'));
  const auto odd = std::ranges::find_if(verdicts, [](int64_t verdict) { return verdict != 0; });
  if (odd == verdicts.end()) return;
  const int64_t position = *odd - 1;
  throw ValueError(concat(
      "The models of rank 0 and rank ", odd - verdicts.begin(), " differ in variable ", position,
      ". Here, on rank ", rank(), ", that is ",
      position < std::ssize(variables) ? to_string(variables[position].type()) : "missing", "."));
}

}  // namespace

void initialize() { mpi::initialize(); }
int rank() { return mpi::rank(); }
int size() { return mpi::size(); }

Rows own_rows(int64_t batch_size) {
  const auto [begin, end] = mpi::rows_of(batch_size, rank());
  return {begin, end};
}

void broadcast(const std::vector<Variable>& variables) {
  if (size() == 1) return;
  check_alike(variables);
  size_t total = 0;
  for (const Variable& variable : variables) total += byte_count(variable.type());
  const Buffer packed(total);
  std::byte* at = packed.data();
  for (const Variable& variable : variables) {
    const size_t bytes = byte_count(variable.type());
    if (rank() == 0) std::memcpy(at, ir::snapshot(variable).data(), bytes);
    at += bytes;
  }
  mpi::broadcast(packed.data(), total);
  if (rank() == 0) return;
  at = packed.data();
  for (const Variable& variable : variables) {
    const auto& [dtype, shape] = variable.type();
    const size_t bytes = byte_count(variable.type());
    // An assignment would make programs pack their frozen weights again.
    const Tensor own = ir::snapshot(variable);
    if (std::memcmp(at, own.data(), bytes) != 0) {
      ir::overwrite(variable, Tensor::from_data(at, shape, dtype));
      // All ranks run the same steps, so they must keep equal tags.
      ir::VariableState::of(variable).loss_scale = ir::TensorState::of(own).loss_scale;
    }
    at += bytes;
  }
}

}  // namespace demitasse::distributed
