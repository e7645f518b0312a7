// Devices, and the other processes of a job.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "base/shape.h"
#include "bindings.h"
#include "distributed/launch.h"
#include "distributed/world.h"
#include "ir/tensor_state.h"
#include "platform/libraries.h"
#include "platform/process.h"
#include "replicas.h"

namespace demitasse::python {
namespace {

nb::bytes announce(std::string_view topic, const nb::bytes& message, bool notice) {
  std::string heard(message.c_str(), message.size());
  {
    const nb::gil_scoped_release unlocked;
    heard = mpi::announce(topic, heard, notice);
  }
  return nb::bytes(heard.data(), heard.size());
}

nb::list send_to_each(const std::vector<nb::bytes>& messages) {
  std::vector<std::string_view> views;
  views.reserve(messages.size());
  for (const nb::bytes& message : messages) views.emplace_back(message.c_str(), message.size());
  std::vector<std::string> heard;
  {
    const nb::gil_scoped_release unlocked;
    heard = mpi::exchange(views);
  }
  nb::list result;
  for (const std::string& message : heard) result.append(nb::bytes(message.data(), message.size()));
  return result;
}

/// Each process's rows of rank 0's `source`, which has this type, or else all of it.
Tensor receive(const std::optional<Tensor>& source, DType dtype, Shape shape, bool own_rows) {
  const void* data = mpi::rank() == 0 ? source.value().data() : nullptr;
  if (!own_rows && data != nullptr) {
    mpi::broadcast(const_cast<void*>(data), byte_count({dtype, shape}));
    return *source;
  }
  const int64_t batch_size = own_rows ? shape[0] : 0;
  const size_t whole_bytes = byte_count({dtype, shape});
  const auto [begin, end] = distributed::own_rows(batch_size);
  if (own_rows) shape[0] = end - begin;
  auto buffer = std::make_shared<Buffer>(byte_count({dtype, shape}));
  if (own_rows) {
    mpi::scatter_rows(data, batch_size, whole_bytes / batch_size, buffer->data());
  } else {
    mpi::broadcast(buffer->data(), whole_bytes);
  }
  return ir::tensor_over({dtype, std::move(shape)}, std::move(buffer));
}

/// Python runs this before the process's own exit hooks, which macOS does not tell the status.
void foretell_failure() {
  if (nb::hasattr(nb::module_::import_("sys"), "last_value")) foretell_exit_status(1);
}

}  // namespace

void bind_distribution(nb::module_& module) {
  const nb::module_ sys = nb::module_::import_("sys");
  for (const nb::handle folder : sys.attr("path")) {
    std::string path;
    if (nb::try_cast(folder, path) && !path.empty()) add_search_folder(path);
  }
  add_search_folder(nb::cast<std::string>(sys.attr("prefix")));

  module.def("device_info", [] {
    const DeviceInfo info = device_info();
    return std::tuple(info.platform, info.model, info.count);
  });
  bind_scope<HostScope>(module, "HostScope");

  nb::module_::import_("atexit").attr("register")(nb::cpp_function(foretell_failure));

  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  module.def("launched_size", [] { return mpi::read_launch().min_size(); });
  module.def("join_job", distributed::initialize, Unlocked());
  module.def("rank", distributed::rank);
  module.def("rank_count", distributed::size);
  module.def("own_rows", [](int64_t batch_size) {
    const auto [begin, end] = distributed::own_rows(batch_size);
    return std::pair(begin, end);
  });
  module.def("rows_of", [](int64_t batch_size, int rank) {
    const auto [begin, end] = mpi::rows_of(batch_size, rank);
    return std::pair(begin, end);
  });
  module.def("broadcast", distributed::broadcast, Unlocked());
  module.def("announce", announce);
  module.def("gather_numbers", mpi::gather, Unlocked());
  module.def("send_to_each", send_to_each);
  module.def("receive", receive, nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), Unlocked());
  module.def("traffic", [] { return std::pair(mpi::traffic().sums, mpi::traffic().bytes); });
  bind_replicas(module);
}

}  // namespace demitasse::python
