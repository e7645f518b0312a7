// Calling an MPI library in its own ABI.
#pragma once

#include "distributed/library.h"
#include "platform/libraries.h"

namespace demitasse::mpi {

/// Throws if `opened` lacks a function of MPI 3.
std::unique_ptr<Library> bind_library(SharedLibrary opened, const std::string& name);

}  // namespace demitasse::mpi
