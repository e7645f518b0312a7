#include "backends/cpu/threading/threads.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "backends/cpu/threading/rehearsal.h"
#include "backends/cpu/threading/teams.h"
#include "platform/float_mode.h"
#include "platform/machine.h"
#include "platform/process.h"

namespace demitasse {
namespace {

/// Longer than the gap between two steps, so that workers stay awake while a model trains.
constexpr auto kWakefulness = std::chrono::milliseconds(2);

/// One turn of a busy wait. After the first few, any other thread that wants the core gets it.
void relax(int64_t turn) {
  if (turn >= 256) return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// The workers that the running task may hand tasks to. Thread i of the pool is worker i - 1.
struct Team {
  int leader = 0;
  /// Zero outside the pool's tasks.
  int size = 0;
};

thread_local Team own_team;

class Job {
 public:
  // NOLINTNEXTLINE(*-member-init): only `teams` cursors are used.
  Job(int64_t tasks, int teams, int team_size, detail::TaskFunction function, const void* body)
      : tasks_(tasks),
        teams_(teams),
        team_size_(team_size),
        function_(function),
        body_(body),
        failed_task_(tasks) {
    std::fill_n(cursors_.begin(), teams, Cursor{0});
  }

  int teams() const { return teams_; }
  int team_size() const { return team_size_; }

  /// Each thread starts on its own contiguous share, so that consecutive kernels find their rows
  /// in the same core's cache, and then helps others, since cores are not equally fast. If all
  /// looked at every share, that would take quadratic time, so only the caller does.
  void work(int member, Team team) {
    const FloatMode mode(flushes_);
    const Team outer = std::exchange(own_team, team);
    for (int turn = 0; turn < teams_; turn += member == 0 ? 1 : std::max(turn, 1)) {
      const int owner = (member + turn) % teams_;
      const Range share = piece_of(tasks_, teams_, owner);
      const std::atomic_ref<int64_t> taken(cursors_[owner].taken);
      while (share.begin + taken.load(std::memory_order_relaxed) < share.end) {
        const int64_t task = share.begin + taken.fetch_add(1, std::memory_order_relaxed);
        if (task < share.end) run(task, member);
      }
    }
    own_team = outer;
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  /// How many tasks have been taken from one thread's share.
  struct alignas(64) Cursor {
    int64_t taken;
  };

  void run(int64_t task, int member) {
    try {
      function_(body_, task, member);
    } catch (...) {
      const std::scoped_lock lock(error_mutex_);
      if (task >= failed_task_) return;
      failed_task_ = task;
      error_ = std::current_exception();
    }
  }

  std::array<Cursor, kMaxThreadCount> cursors_;
  int64_t tasks_;
  int teams_;
  int team_size_;
  detail::TaskFunction function_;
  const void* body_;
  /// Every thread computes as the caller does.
  bool flushes_ = FloatMode::flushes();
  std::mutex error_mutex_;
  int64_t failed_task_;
  std::exception_ptr error_;
};

/// A job is only offered to a worker, and the offer is withdrawn once the tasks have run out.
/// Unlike OpenMP's barrier, that never waits for a thread that has lost its core to the input
/// pipeline or to another process.
///
/// `offer` and `withdraw` are plain stores, so that those to many workers overlap. One fence must
/// follow them all, before `wake` or `await`.
class Worker {
 public:
  void offer(Job& job, int member) {
    job_ = &job;
    member_ = member;
    advance();
  }

  void wake() {
    if (asleep_.load(std::memory_order_relaxed)) ticket_.notify_one();
  }

  void withdraw() { advance(); }

  void await() const {
    for (int64_t turn = 0; working_.load(std::memory_order_acquire); ++turn) relax(turn);
  }

  [[noreturn]] void serve(int thread) {
    for (uint32_t seen = 0;;) {
      seen = await_change(seen);
      if (seen % 2 == 0) continue;
      working_.store(true);
      if (ticket_.load() == seen) job_->work(member_, {thread, job_->team_size()});
      working_.store(false, std::memory_order_release);
    }
  }

 private:
  void advance() {
    ticket_.store(ticket_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }

  uint32_t await_change(uint32_t seen) {
    const auto bedtime = std::chrono::steady_clock::now() + kWakefulness;
    for (int64_t turn = 1; ticket_.load(std::memory_order_relaxed) == seen; ++turn) {
      relax(turn);
      if (turn % 256 != 0 || std::chrono::steady_clock::now() < bedtime) continue;
      asleep_.store(true);
      ticket_.wait(seen);
      asleep_.store(false);
    }
    return ticket_.load(std::memory_order_relaxed);
  }

  /// Odd while an offer stands.
  alignas(64) std::atomic<uint32_t> ticket_ = 0;
  int member_ = 0;
  Job* job_ = nullptr;
  alignas(64) std::atomic<bool> working_ = false;
  /// Apart from `working_`, so that it stays in the cache of the thread that offers.
  alignas(64) std::atomic<bool> asleep_ = false;
};

class Pool {
 public:
  void run(Job& job) {
    if (own_team.size > 0) return run_on(job, own_team);
    // A second caller works alone.
    if (busy_.exchange(true)) return job.work(0, {0, 1});
    run_on(job, {0, 1 + hire(job.teams() * job.team_size() - 1)});
    busy_.store(false);
  }

 private:
  void run_on(Job& job, Team team) {
    const int teams = std::min(job.teams(), team.size / job.team_size());
    const auto for_others = [&](const auto& action) {
      for (int i = 1; i < teams; ++i) action(workers_[team.leader + i * job.team_size() - 1], i);
    };
    for_others([&](Worker& worker, int member) { worker.offer(job, member); });
    std::atomic_thread_fence(std::memory_order_seq_cst);
    for_others([](Worker& worker, int) { worker.wake(); });
    job.work(0, {team.leader, std::min(job.team_size(), team.size)});
    for_others([](Worker& worker, int) { worker.withdraw(); });
    std::atomic_thread_fence(std::memory_order_seq_cst);
    for_others([](const Worker& worker, int) { worker.await(); });
  }

  /// Gives how many there are, which is fewer if the system allows no more threads.
  int hire(int wanted) {
    for (; hired_ < wanted; ++hired_) {
      const auto serve = [this, thread = hired_ + 1, threads = num_threads()] {
        place_worker(thread, threads);
        workers_[thread - 1].serve(thread);
      };
      if (!start_thread("demitasse-" + std::to_string(hired_ + 1), serve)) return hired_;
    }
    return wanted;
  }

  std::array<Worker, kMaxThreadCount> workers_;
  std::atomic<bool> busy_ = false;
  int hired_ = 0;
};

// Its destructor does nothing, so workers may outlive `main`.
constinit Pool pool;
// The child of a fork has none of its parent's workers.
[[maybe_unused]] const bool kForkHandler =
    on_fork(nullptr, nullptr, [] { std::construct_at(&pool); });

void rehearse(int64_t tasks, int teams, detail::TaskFunction function, const void* body) {
  using Kind = rehearsal::Event::Kind;
  rehearsal::note(Kind::kFork, teams);
  for (int64_t task = 0; task < tasks; ++task) {
    rehearsal::note(Kind::kTask);
    function(body, task, 0);
  }
  rehearsal::note(Kind::kJoin);
}

}  // namespace

void detail::run_tasks(int64_t tasks, int threads, TaskFunction function, const void* body) {
  if (tasks > 1 && threads > 1) return run_in_teams(tasks, threads, 1, function, body);
  for (int64_t task = 0; task < tasks; ++task) function(body, task, 0);
}

void detail::run_in_teams(int64_t tasks, int teams, int team_size, TaskFunction function,
                          const void* body) {
  teams = static_cast<int>(std::min<int64_t>(teams, tasks));
  if (teams <= 1) return run_tasks(tasks, 1, function, body);
  if (rehearsal::is_on()) return rehearse(tasks, teams, function, body);
  Job job(tasks, teams, team_size, function, body);
  pool.run(job);
  job.rethrow();
}

}  // namespace demitasse
