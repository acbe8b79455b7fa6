#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

namespace tcc::runtime {

/// The threads that all models of the process share. They claim tasks from a counter, and the
/// caller waits only for those that have been claimed. So a thread that is asleep, or whose core is
/// busy with other work, delays nothing.
class ThreadPool {
public:
  /// Does the tasks from `begin` to before `end`. The caller is thread 0. It must not throw.
  using Work = std::function<void(int64_t begin, int64_t end, int thread)>;

  /// It lasts as long as a model holds it.
  static std::shared_ptr<ThreadPool> shared();

  ThreadPool();
  ThreadPool(const ThreadPool &) = delete;
  ThreadPool &operator=(const ThreadPool &) = delete;
  ~ThreadPool();

  /// Uses up to `threads` threads, as many as tasks of about `cycles` each are worth. While another
  /// call is under way, this one has only the caller's thread.
  void run(int64_t tasks, int64_t cycles, int threads, const Work &work);

private:
  class Crew;

  /// A child of fork() has none of its parent's threads. It leaves them be, and starts its own.
  static void leaveCrewAfterFork();

  std::unique_ptr<Crew> crew;
};

} // namespace tcc::runtime
