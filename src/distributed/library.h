// MPI, loaded at run time. It may have the standard ABI, MPICH's or Open MPI's.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "demitasse/dtype.h"
#include "distributed/launch.h"

namespace demitasse::mpi {

/// A communicator or a request.
using Handle = uintptr_t;

/// A call that MPI reports as failed throws. That happens under MPI_ERRORS_RETURN, which mpi4py
/// sets.
class Library {
 public:
  virtual ~Library() = default;

  /// False if something else in the process has done that already.
  virtual bool start() const = 0;
  /// Whoever finalizes MPI will first call `hook`, which may still communicate.
  virtual void call_before_end(void (*hook)()) const = 0;
  virtual bool has_ended() const = 0;
  virtual void end() const = 0;
  virtual void abort() const = 0;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual Handle new_communicator() const = 0;

  /// These give a request. Rank 0 is the root.
  virtual Handle broadcast(void* data, int64_t bytes, Handle communicator) const = 0;
  virtual Handle sum(void* data, int64_t count, DType dtype, Handle communicator) const = 0;
  /// Rank i gets the bytes from `bounds[i]` up to the next. There may be one at a time.
  virtual Handle scatter(const void* source, std::span<const int64_t> bounds, void* own,
                         Handle communicator) = 0;
  /// Every rank scatters. What rank i sends lands from `target_bounds[i]` up to the next.
  virtual Handle exchange(const void* source, std::span<const int64_t> source_bounds, void* target,
                          std::span<const int64_t> target_bounds, Handle communicator) = 0;
  /// Once it is, the request is gone.
  virtual bool is_done(Handle request) const = 0;

  std::string name;
};

/// Throws, saying what to install, if there is none.
std::unique_ptr<Library> load_library(const Launch& launch);

}  // namespace demitasse::mpi
