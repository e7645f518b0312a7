// The processes of a job, and all that passes between them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/range.h"
#include "demitasse/dtype.h"

namespace demitasse::mpi {

/// Does nothing the second time, or if no launcher started several processes.
void initialize();
int rank();
int size();
/// Prints the message and ends every process.
[[noreturn]] void abort_job(std::string_view message);

/// The rows of a batch that belong to `owner`. The lower ranks have the larger shares.
Range rows_of(int64_t batch_size, int owner);

/// Gives every process rank 0's `message`. Every exchange begins with one, so that a process which
/// expects another `topic` ends the job instead of waiting for ever. The others may leave a
/// `notice` unread.
std::string announce(std::string_view topic, std::string_view message = {}, bool notice = false);
/// From rank 0.
void broadcast(void* data, size_t bytes);
/// From rank 0's `batch`, to each process its own rows.
void scatter_rows(const void* batch, int64_t batch_size, size_t row_bytes, void* own);
/// Each process's number, by rank.
std::vector<int64_t> gather(int64_t number);
/// Sends each process its one of `messages`, and gives those sent to this one, by rank.
std::vector<std::string> exchange(const std::vector<std::string_view>& messages);

/// Replaces float32, float64 or int64 elements by their sums over all processes. That goes on in
/// the background until `finish_sum`, and `data` must be left alone meanwhile.
void start_sum(void* data, int64_t count, DType dtype);
void finish_sum(const void* data);

struct Traffic {
  int64_t sums = 0;
  int64_t bytes = 0;
};
/// What `start_sum` has been given so far.
Traffic traffic();

}  // namespace demitasse::mpi
