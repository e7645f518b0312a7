// Programs whose batch is shared out among the processes of a job.
#include "base/message.h"
#include "base/shape.h"
#include "demitasse/distributed.h"
#include "demitasse/ops.h"
#include "distributed/world.h"
#include "ops/halt.h"
#include "passes/partition.h"
#include "runtime/backend.h"
#include "runtime/interruption.h"

namespace demitasse {
namespace {

/// Equal for graphs that compute alike. Layer names and the elements of tables take no part.
size_t fingerprint(const ir::Graph& graph) {
  std::string key;
  for (const ir::Node& node : graph.nodes()) {
    key += node.op->name;
    ir::append_key(key, Shape(node.operands.begin(), node.operands.end()));
    ir::append_key(key, graph.type(node.result()).dtype);
    ir::append_key(key, graph.type(node.result()).shape);
    for (const ir::Graph* region : node.regions()) ir::append_key(key, fingerprint(*region));
    if (node.regions().empty()) node.attributes.append_key(key);
    if (node.data && graph.type(node.result()).shape.empty()) {
      key.append(reinterpret_cast<const char*>(node.data->data()), node.data->size());
    }
  }
  return std::hash<std::string>()(key);
}

class DistributedExecutable final : public runtime::Executable {
 public:
  DistributedExecutable(const runtime::Backend& backend, const runtime::TracedFunction& traced)
      : backend_(backend), traced_(traced), own_{{}, traced.read, traced.written} {
    const std::vector<bool> in_batch = traced.batch_parameters();
    passes::Splits splits(in_batch.size());
    int64_t batch_size = 0;
    for (size_t i = 0; i < splits.size(); ++i) {
      if (!in_batch[i]) continue;
      splits[i].axis = 0;
      batch_size = traced.graph.type(traced.graph.parameters[i]).shape[0];
    }
    rows_ = distributed::own_rows(batch_size);
    const passes::Sharding sharding =
        passes::shard(traced.graph, splits, batch_size, backend.supports);
    topic_ = concat("the step with the fingerprint ", fingerprint(sharding.graph));
    own_.graph =
        passes::partition(sharding, {batch_size, rows_.begin, rows_.end, mpi::rank(), mpi::size()});
    // A variable, because no pass can know its value, and assigning it keeps every sum alive.
    const Variable token(Tensor::from_values({0}, {}, DType::kInt32));
    own_.read.push_back(token);
    own_.written.push_back(token);
    local_executable_ = backend.make_executable(own_, Parallelism::kNone);
  }

  Tensors run(const Tensors& arguments) override {
    if (!shares_variables_) distributed::broadcast(own_.read);
    shares_variables_ = true;
    mpi::announce(topic_);
    const runtime::Interruption never(
        nullptr);  // The other processes would not stop with this one.
    try {
      Tensors own = arguments;
      for (size_t i = 0; i < own.size(); ++i) {
        if (own[i].type() == own_.graph.type(own_.graph.parameters[i])) continue;
        own[i] = slice_axis(own[i], 0, {rows_.begin, rows_.end});
      }
      return local_executable_->run(own);
    } catch (const ops::Halted&) {
      throw;  // Its condition is whole, so every process has stopped here, after the last sum.
    } catch (const MemoryError& error) {
      mpi::abort_job(runtime::explain(error, backend_, traced_, Parallelism::kData).what());
    } catch (const std::exception& error) {
      mpi::abort_job(error.what());
    }
  }

  std::string describe() const override { return local_executable_->describe(); }
  size_t working_bytes() const override { return local_executable_->working_bytes(); }
  size_t held_bytes() const override { return local_executable_->held_bytes(); }

 private:
  const runtime::Backend& backend_;
  const runtime::TracedFunction& traced_;
  runtime::TracedFunction own_;
  distributed::Rows rows_{};
  std::string topic_;
  bool shares_variables_ = false;
  std::unique_ptr<runtime::Executable> local_executable_;
};

}  // namespace

bool runtime::spans_ranks(Parallelism parallelism) {
  return parallelism == Parallelism::kData && distributed::size() > 1;
}

std::unique_ptr<runtime::Executable> runtime::make_distributed_executable(
    const Backend& backend, const TracedFunction& traced) {
  return std::make_unique<DistributedExecutable>(backend, traced);
}

}  // namespace demitasse
