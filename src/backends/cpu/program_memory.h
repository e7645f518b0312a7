// The memory that programs run in.
#pragma once

#include <memory>
#include <string>

#include "platform/buffer.h"

namespace demitasse {

/// One program's working memory. Programs that take turns share an arena; those that run at once
/// get one each. An arena is freed with the program whose size it has.
class Workspace {
 public:
  struct Arena {
    std::unique_ptr<Buffer> buffer;
    std::weak_ptr<const size_t> maker;
  };

  /// An arena for the length of one run.
  class ArenaLease {
   public:
    explicit ArenaLease(const Workspace& workspace);
    ~ArenaLease();
    ArenaLease(const ArenaLease&) = delete;
    ArenaLease& operator=(const ArenaLease&) = delete;

    std::byte* data() const { return arena_.buffer->data(); }

   private:
    Arena arena_;
  };

  explicit Workspace(size_t bytes) : bytes_(std::make_shared<size_t>(bytes)) {}
  ~Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

 private:
  std::shared_ptr<const size_t> bytes_;
};

/// Something that a program has prepared from steady variables, such as packed weights. Programs
/// that prepare the same bytes, as those for several batch sizes do, keep one copy.
class Prepared {
 public:
  explicit Prepared(size_t bytes) : bytes_(bytes) {}

  std::byte* data() const { return buffer_->data(); }
  /// Whether `data` now holds what has been shared under `name`. If not, it is to be written to.
  /// Without a name, only the bytes can tell that another program has the same.
  bool find_or_make_private(std::string name);
  /// To be called afterwards. Gives how many bytes it adds to those of other programs.
  size_t share();

 private:
  size_t bytes_;
  std::shared_ptr<Buffer> buffer_;
  std::string name_;
  /// What the buffer is listed under: its name, or a digest of its bytes.
  std::string key_;
  bool was_found_ = false;
};

}  // namespace demitasse
