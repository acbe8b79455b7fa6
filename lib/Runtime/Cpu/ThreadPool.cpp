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

struct Job {
  const ThreadPool::Work *work;
  int64_t tasks;
  /// The tasks in one claim.
  int64_t fewest, most;
  int threads;
};

/// Spins for about as long as waking a thread from sleep would cost a few times over.
template <typename Condition> bool spinUntil(Condition isMet) {
  constexpr auto patience = std::chrono::microseconds(200);
  constexpr int pausesBetweenClocks = 32;
  for (auto start = std::chrono::steady_clock::now();
       std::chrono::steady_clock::now() - start < patience;) {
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
  bool tryToRun(const Job &given) {
    if (isTaken.test_and_set(std::memory_order_acquire))
      return false;
    hire(given.threads - 1);
    job = given;
    // The caller has the first claim, so that it finds in its cache what it wrote in the last job.
    int64_t first = claimFrom(0);
    next.store(first, std::memory_order_relaxed);
    attendance.store(open, std::memory_order_release);
    announce();
    (*job.work)(0, first, 0);
    claimAll(0);
    attendance.fetch_sub(open, std::memory_order_acq_rel);
    while (!spinUntil([&] { return attendance.load(std::memory_order_acquire) == 0; }))
      std::this_thread::yield();
    isTaken.clear(std::memory_order_release);
    return true;
  }

private:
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
        workers.emplace_back(&Crew::serve, this, static_cast<int>(workers.size()) + 1,
                             announcements.load());
    } catch (const std::system_error &) { // NOLINT(bugprone-empty-catch)
      // Fewer threads give the same results.
    }
    pthread_sigmask(SIG_SETMASK, &earlier, nullptr);
  }

  void announce() {
    ++announcements;
    if (sleepers > 0)
      announcements.notify_all();
  }

  int64_t claimFrom(int64_t begin) const {
    return std::min(begin + std::clamp((job.tasks - begin) / job.threads, job.fewest, job.most),
                    job.tasks);
  }

  void claimAll(int thread) {
    for (int64_t begin = next.load(std::memory_order_relaxed); begin < job.tasks;) {
      if (int64_t end = claimFrom(begin);
          next.compare_exchange_weak(begin, end, std::memory_order_relaxed)) {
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

void ThreadPool::run(int64_t tasks, int64_t cycles, int threads, const Work &work) {
  // A few times what it takes to start a thread that is spinning, and to wait for it.
  constexpr double worthAThread = 12e3;
  constexpr double shortShare = 1e6;
  DefaultRounding rounding;
  auto each = static_cast<double>(std::max<int64_t>(cycles, 1));
  double total = each * static_cast<double>(tasks);
  threads = static_cast<int>(
      std::min({total / worthAThread, static_cast<double>(tasks), static_cast<double>(threads)}));
  if (threads <= 1)
    return work(0, tasks, 0);
  // A short job gains most from each thread's data staying in its cache. In a long one, smaller
  // claims at the end even the times out.
  int64_t share = (tasks + threads - 1) / threads, fewest = share, most = share;
  if (total > shortShare * threads) {
    fewest = static_cast<int64_t>(worthAThread / each) + 1;
    most = std::max(fewest, (share + 1) / 2);
  }
  if (!crew->tryToRun({&work, tasks, fewest, most, threads}))
    work(0, tasks, 0);
}

} // namespace tcc::runtime
