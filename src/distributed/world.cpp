#include "distributed/world.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "base/message.h"
#include "base/settings.h"
#include "base/shape.h"
#include "demitasse/error.h"
#include "distributed/library.h"
#include "platform/machine.h"
#include "platform/process.h"
#include "platform/thread_count.h"

namespace demitasse::mpi {
namespace {

using namespace std::chrono_literals;

/// A smaller sum is finished at once, so it is not worth waking a thread for.
constexpr int64_t kMinBackgroundBytes = 64 << 10;

struct World {
  std::unique_ptr<Library> mpi;
  int rank = 0;
  int size = 1;
  /// Apart, because sums overlap each other and are ordered only among themselves.
  Handle control = 0;
  Handle sums = 0;
  int64_t process = process_id();
  /// Whether MPI was started here, and not by another library.
  bool owns_mpi = false;
  bool has_left = false;

  /// Guards MPI and what follows.
  std::mutex mutex;
  std::condition_variable has_work;
  std::map<const void*, Handle> unfinished;
  Traffic traffic;
};

/// Null without a launcher. Never destroyed, since its thread never ends.
World* world = nullptr;

/// MPI's own waits spin, which starves the others where ranks outnumber cores.
template <typename Done>
void wait_until(const Done& done) {
  const auto start = std::chrono::steady_clock::now();
  for (std::unique_lock lock(world->mutex); !done(); lock.lock()) {
    lock.unlock();
    if (std::chrono::steady_clock::now() - start < 5ms) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(100us);
    }
  }
}

template <typename Start>
void complete(const Start& start) {
  std::unique_lock lock(world->mutex);
  const Handle request = start();
  lock.unlock();
  wait_until([&] { return world->mpi->is_done(request); });
}

/// MPI moves data only while it is being called.
[[noreturn]] void keep_sums_moving() {
  try {
    for (std::unique_lock lock(world->mutex);;) {
      world->has_work.wait(lock, [] { return !world->unfinished.empty(); });
      std::erase_if(world->unfinished,
                    [](const auto& entry) { return world->mpi->is_done(entry.second); });
      world->has_work.wait_for(lock, 500us);
    }
  } catch (const Error& error) {
    abort_job(error.what());
  }
}

void share_out_cores() {
  const auto cores = static_cast<int64_t>(std::hash<std::string>()(identity_of_cores()));
  const auto sharers = static_cast<int>(std::ranges::count(gather(cores), cores));
  if (!text_setting("DEMITASSE_NUM_THREADS"))
    set_num_threads(std::min(num_threads(), std::max(1, available_cores() / sharers)));
}

/// A rank that still expects an exchange then ends the job, and does not wait for ever.
void take_leave() {
  try {
    if (!std::exchange(world->has_left, true)) announce("the end of the program");
  } catch (const Error& error) {
    abort_job(error.what());  // It cannot pass through MPI's callback or an exit handler.
  }
}

void leave(int status) {
  if (process_id() != world->process || world->has_left) return;
  if (status != 0) abort_job(concat("it exits with status ", status, "."));
  take_leave();
  try {
    const std::scoped_lock lock(world->mutex);
    if (world->owns_mpi) world->mpi->end();
  } catch (const Error& error) {
    abort_job(error.what());
  }
}

/// A library that does not understand the launcher makes each process a job of its own.
void check_against(const Launch& launch, const World& joined) {
  if (launch.size ? joined.size == *launch.size : joined.size >= launch.min_size()) return;
  throw ValueError(concat("The launcher started ", launch.size ? "" : "at least ",
                          launch.min_size(), " processes, but ", joined.mpi->name, " sees ",
                          joined.size,
                          ". Set DEMITASSE_MPI_LIBRARY to the launcher's own library, or use the "
                          "launcher that belongs to this one."));
}

/// A short message takes one broadcast.
std::string broadcast_text(std::string text) {
  struct {
    size_t length;
    std::array<char, 504> start;
  } head{text.size(), {}};
  text.copy(head.start.data(), head.start.size());
  broadcast(&head, sizeof(head));
  text.resize(head.length);
  if (head.length > head.start.size()) {
    broadcast(text.data(), text.size());
  } else {
    std::copy_n(head.start.data(), head.length, text.data());
  }
  return text;
}

}  // namespace

void initialize() {
  if (world != nullptr) return;
  const Launch launch = read_launch();
  if (launch.is_alone()) return;
  auto joined = std::make_unique<World>();
  joined->mpi = load_library(launch);
  const Library& mpi = *joined->mpi;
  if (mpi.has_ended()) throw ValueError("MPI has been finalized, so the job cannot be joined.");
  joined->owns_mpi = mpi.start();
  joined->rank = mpi.rank();
  joined->size = mpi.size();
  check_against(launch, *joined);
  joined->control = mpi.new_communicator();
  joined->sums = mpi.new_communicator();
  mpi.call_before_end(take_leave);
  world = joined.release();
  at_exit(leave);
  if (!start_thread("demitasse-mpi", keep_sums_moving)) abort_job("it cannot start a thread.");
  share_out_cores();
}

int rank() { return world != nullptr ? world->rank : 0; }
int size() { return world != nullptr ? world->size : 1; }

void abort_job(std::string_view message) {
  std::fputs(concat("Rank ", rank(), " of ", size(), " ends the job: ", message, "\n").c_str(),
             stderr);
  std::fflush(nullptr);
  // The launcher drops what it has not forwarded when it hears of the end.
  std::this_thread::sleep_for(200ms);
  if (world != nullptr) {
    world->mutex.lock();
    world->mpi->abort();
  }
  std::_Exit(1);
}

Range rows_of(int64_t batch_size, int owner) {
  const auto start = [&](int64_t at) {
    return at * (batch_size / size()) + std::min(at, batch_size % size());
  };
  return {start(owner), start(owner + 1)};
}

std::string announce(std::string_view topic, std::string_view message, bool notice) {
  if (world == nullptr) return std::string(message);
  while (true) {
    const std::string heard =
        broadcast_text(rank() == 0 ? concat(notice ? "n" : "m", topic, "\n", message) : "");
    const size_t end = heard.find('\n');
    const std::string_view theirs = std::string_view(heard).substr(1, end - 1);
    if (theirs == topic) return heard.substr(end + 1);
    if (heard[0] == 'n') continue;
    abort_job(
        concat("it has reached ", topic, ", but rank 0 has reached ", theirs,
               ". Every rank must run the same model, with the same calls in the same order."));
  }
}

void broadcast(void* data, size_t bytes) {
  if (world == nullptr) return;
  complete(
      [&] { return world->mpi->broadcast(data, static_cast<int64_t>(bytes), world->control); });
}

void scatter_rows(const void* batch, int64_t batch_size, size_t row_bytes, void* own) {
  std::vector<int64_t> bounds = {0};
  for (int owner = 0; owner < size(); ++owner) {
    bounds.push_back(rows_of(batch_size, owner).end * static_cast<int64_t>(row_bytes));
  }
  complete([&] { return world->mpi->scatter(batch, bounds, own, world->control); });
}

std::vector<int64_t> gather(int64_t number) {
  std::vector<int64_t> numbers(size());
  numbers[rank()] = number;
  if (world == nullptr) return numbers;
  complete([&] { return world->mpi->sum(numbers.data(), size(), DType::kInt64, world->control); });
  return numbers;
}

std::vector<std::string> exchange(const std::vector<std::string_view>& messages) {
  if (std::ssize(messages) != size()) {
    throw ValueError(concat("Expected ", size(), " messages, but got ", messages.size(), "."));
  }
  if (world == nullptr) return {std::string(messages[0])};
  const auto trade = [](const void* source, const auto& sent, void* target, const auto& received) {
    complete([&] { return world->mpi->exchange(source, sent, target, received, world->control); });
  };
  std::string source;
  std::vector<int64_t> lengths, one_each = {0}, sent = {0}, received = {0};
  for (const std::string_view message : messages) {
    source += message;
    lengths.push_back(std::ssize(message));
    one_each.push_back(one_each.back() + bytes_of(DType::kInt64));
    sent.push_back(std::ssize(source));
  }
  std::vector<int64_t> coming(size());
  trade(lengths.data(), one_each, coming.data(), one_each);
  for (const int64_t length : coming) received.push_back(received.back() + length);
  std::string target(received.back(), '\0');
  trade(source.data(), sent, target.data(), received);
  std::vector<std::string> heard(size());
  for (int from = 0; from < size(); ++from)
    heard[from].assign(target, received[from], coming[from]);
  return heard;
}

void start_sum(void* data, int64_t count, DType dtype) {
  if (world == nullptr || count == 0) return;
  const std::scoped_lock lock(world->mutex);
  const Handle request = world->mpi->sum(data, count, dtype, world->sums);
  world->unfinished[data] = request;
  ++world->traffic.sums;
  world->traffic.bytes += count * bytes_of(dtype);
  if (count * bytes_of(dtype) >= kMinBackgroundBytes) world->has_work.notify_one();
}

void finish_sum(const void* data) {
  if (world == nullptr) return;
  wait_until([&] {
    const auto found = world->unfinished.find(data);
    if (found == world->unfinished.end()) return true;
    if (!world->mpi->is_done(found->second)) return false;
    world->unfinished.erase(found);
    return true;
  });
}

Traffic traffic() {
  if (world == nullptr) return {};
  const std::scoped_lock lock(world->mutex);
  return world->traffic;
}

}  // namespace demitasse::mpi
