// A tensor's shares on a plugin's devices.
#pragma once

#include "backends/pjrt/plugin.h"
#include "ir/layout.h"
#include "platform/buffer.h"

namespace demitasse::pjrt {

/// Whether any device lacks a part.
bool is_divided(const Axes& axes);
/// The extents of each device's share. Shares must be equal, so the last ones may end in padding.
/// No `axes` at all mean an undivided tensor.
Shape share_of(Shape shape, const ir::Mesh& mesh, const Axes& axes);
/// The extents of all shares together.
Shape with_padding(const Shape& shape, const ir::Mesh& mesh, const Axes& axes);

/// Which part of a tensor each device holds.
struct Placement {
  struct Holder {
    int device;
    Shape origin;

    bool operator==(const Holder&) const = default;
  };

  Placement(TensorType type, const ir::Mesh& mesh, const Axes& axes);

  TensorType whole;
  TensorType share;
  /// In the mesh's order.
  std::vector<Holder> holders;
};

class Shares final : public DeviceCopy {
 public:
  /// One array for each holder.
  Shares(const Plugin& plugin, std::shared_ptr<const Placement> placement,
         std::vector<Array> arrays);

  /// From the buffer's bytes on the host.
  static std::shared_ptr<const Shares> upload(const Buffer& buffer, const Plugin& plugin,
                                              const std::shared_ptr<const Placement>& wanted);
  /// The buffer's own, if they serve. Otherwise they are uploaded, and become its own.
  static std::shared_ptr<const Shares> of(const Buffer& buffer, const Plugin& plugin,
                                          const std::shared_ptr<const Placement>& wanted);

  const Array& on(int device) const;
  /// What it takes on each of the plugin's devices, as the plugin reports.
  std::vector<size_t> bytes_by_device() const;
  void copy_to_host(std::byte* destination) const override;

 private:
  bool serves(const Placement& wanted) const;

  const Plugin& plugin_;
  std::shared_ptr<const Placement> placement_;
  std::vector<Array> arrays_;
};

}  // namespace demitasse::pjrt
