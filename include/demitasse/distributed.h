// Data parallelism over the processes that an MPI launcher started.
//
// Every process makes the same `Parallelism::kData` programs and calls them in the same order. A
// program's first call gives its variables the values of rank 0. If a call fails on one, that
// process prints the error and ends the job.
#pragma once

#include <vector>

#include "demitasse/variable.h"

namespace demitasse::distributed {

/// Joins the other processes, and shares out each host's cores unless DEMITASSE_NUM_THREADS is set.
/// Does nothing if no launcher started several, or if it has been called before.
void initialize();

/// Before `initialize`, these are 0 and 1.
int rank();
int size();

struct Rows {
  int64_t begin;
  int64_t end;
};
/// This process's share of a batch. It may be empty.
Rows own_rows(int64_t batch_size);

/// Gives every process the values of rank 0. Throws on all of them if their types differ.
void broadcast(const std::vector<Variable>& variables);

}  // namespace demitasse::distributed
