#include "ThreadPool.h"

#include "Processor.h"

#include <algorithm>
#include <chrono>
#include <csignal>
#include <mutex>
#include <pthread.h>
#include <system_error>

namespace tcc::runtime {
namespace {

struct Registry {
  std::mutex mutex;
  std::weak_ptr<ThreadPool> pool;
};

Registry &registry() {
  static auto &one = *new Registry; // Models may outlive static objects.
  return one;
}

/// Spins for about as long as waking a thread from sleep would cost a few times over.
template <typename Condition> bool spinUntil(Condition isMet) {
  constexpr auto patience = std::chrono::microseconds(200);
  constexpr int pausesBetweenClocks = 32;
  for (auto start = std::chrono::steady_clock::now(); std::chrono::steady_clock::now() - start < patience;) {
    for (int pause = 0; pause < pausesBetweenClocks; ++pause) {
      if (isMet())
        return true;
      pauseBriefly();
    }
  }
  return false;
}

} // namespace

class ThreadPool::Crew {
public:
  Crew() = default;
  Crew(const Crew &) = delete;
  Crew &operator=(const Crew &) = delete;

  ~Crew() {
    isEnding = true;
    announce();
    for (std::thread &worker : workers)
      worker.join();
  }

  /// Returns false, and does nothing, if it is at another job.
  bool tryToRun(int64_t tasks, int64_t fewest, int threads, const Work &work) {
    if (isTaken.test_and_set(std::memory_order_acquire))
      return false;
    hire(threads - 1);
    // Large claims keep a thread's data together, and smaller ones at the end even the times out.
    job = {&work, tasks, fewest, std::max(fewest, (tasks + 2 * int64_t{threads} - 1) / (2 * int64_t{threads})), threads};
    // The caller has the first claim, so that it finds in its cache what it wrote in the last job.
    int64_t first = claimFrom(0);
    next.store(first, std::memory_order_relaxed);
    attendance.store(open, std::memory_order_release);
    announce();
    work(0, first, 0);
    claimAll(0);
    attendance.fetch_sub(open, std::memory_order_acq_rel);
    while (!spinUntil([&] { return attendance.load(std::memory_order_acquire) == 0; }))
      std::this_thread::yield();
    isTaken.clear(std::memory_order_release);
    return true;
  }

private:
  struct Job {
    const Work *work;
    int64_t tasks, fewest, most;
    int threads;
  };

  /// In `attendance`, beside the number of workers that are at the job.
  static constexpr uint32_t open = 1U << 31;
  static constexpr size_t cacheLine = 64;

  void hire(size_t count) {
    if (workers.size() >= count)
      return;
    // The program's signals belong to its own threads.
    sigset_t all, earlier;
    sigfillset(&all);
    for (int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPROF})
      sigdelset(&all, fault);
    pthread_sigmask(SIG_SETMASK, &all, &earlier);
    try {
      while (workers.size() < count)
        workers.emplace_back(&Crew::serve, this, static_cast<int>(workers.size()) + 1, announcements.load());
    } catch (const std::system_error &) { // NOLINT(bugprone-empty-catch): fewer give the same results.
    }
    pthread_sigmask(SIG_SETMASK, &earlier, nullptr);
  }

  void announce() {
    ++announcements;
    if (sleepers > 0)
      announcements.notify_all();
  }

  int64_t claimFrom(int64_t begin) const {
    return std::min(begin + std::clamp((job.tasks - begin) / job.threads, job.fewest, job.most), job.tasks);
  }

  void claimAll(int thread) {
    for (int64_t begin = next.load(std::memory_order_relaxed); begin < job.tasks;) {
      if (int64_t end = claimFrom(begin); next.compare_exchange_weak(begin, end, std::memory_order_relaxed)) {
        (*job.work)(begin, end, thread);
        begin = next.load(std::memory_order_relaxed);
      }
    }
  }

  bool tryToJoin() {
    for (uint32_t seen = attendance.load(std::memory_order_relaxed); seen & open;)
      if (attendance.compare_exchange_weak(seen, seen + 1, std::memory_order_acquire))
        return true;
    return false;
  }

  void serve(int thread, uint32_t seen) {
    DefaultRounding rounding;
    while (true) {
      if (!spinUntil([&] { return announcements.load(std::memory_order_acquire) != seen; })) {
        ++sleepers;
        announcements.wait(seen);
        --sleepers;
      }
      seen = announcements.load(std::memory_order_acquire);
      if (isEnding)
        return;
      if (!tryToJoin())
        continue;
      if (thread < job.threads)
        claimAll(thread);
      attendance.fetch_sub(1, std::memory_order_release);
    }
  }

  alignas(cacheLine) std::atomic<uint32_t> announcements = 0, attendance = 0;
  std::atomic<int64_t> next = 0;
  /// It changes only while no worker is at it.
  Job job{};
  alignas(cacheLine) std::atomic<int> sleepers = 0;
  std::atomic<bool> isEnding = false;
  alignas(cacheLine) std::atomic_flag isTaken;
  std::vector<std::thread> workers;
};

ThreadPool::ThreadPool() : crew(std::make_unique<Crew>()) {}

ThreadPool::~ThreadPool() = default;

void ThreadPool::leaveCrewAfterFork() {
  if (std::shared_ptr<ThreadPool> pool = registry().pool.lock()) {
    [[maybe_unused]] Crew *parents = pool->crew.release();
    pool->crew = std::make_unique<Crew>();
  }
  registry().mutex.unlock();
}

std::shared_ptr<ThreadPool> ThreadPool::shared() {
  [[maybe_unused]] static const int registered = pthread_atfork(
      [] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); }, leaveCrewAfterFork);
  std::scoped_lock lock(registry().mutex);
  std::shared_ptr<ThreadPool> pool = registry().pool.lock();
  if (!pool)
    registry().pool = pool = std::make_shared<ThreadPool>();
  return pool;
}

void ThreadPool::run(int64_t tasks, int64_t fewest, int threads, const Work &work) {
  DefaultRounding rounding;
  threads = static_cast<int>(std::min<int64_t>(threads, tasks / fewest));
  if (threads <= 1 || !crew->tryToRun(tasks, fewest, threads, work))
    work(0, tasks, 0);
}

} // namespace tcc::runtime
