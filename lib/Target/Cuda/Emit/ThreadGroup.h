#pragma once

#include "Emit/Combine.h"
#include "Thread.h"

namespace tcc::emit {

/// One thread's share of a reduction.
struct Partial {
  kernel::Combiner combiner;
  mlir::Value value;
};

/// The threads of a block that share a reduction or a scan. Every thread of the block must make
/// each call. Members combine pairwise by their numbers, whatever the block's size.
class ThreadGroup {
public:
  /// Members are neighbouring threads, or if `interleaved`, neighbouring threads are in
  /// neighbouring thread groups.
  ThreadGroup(Thread &thread, int64_t size, bool interleaved);

  int64_t size() const { return members; }
  int64_t groupsPerBlock() const { return thread.threadsPerBlock() / members; }
  /// Which thread group of the block this is, and which member of it this thread.
  Expr number() const;
  Expr member() const;

  /// Replaces each partial with the whole thread group's result.
  void reduce(llvm::MutableArrayRef<Partial> partials);
  /// The same among the thread groups of a warp, for each member apart.
  void reduceAcrossWarp(llvm::MutableArrayRef<Partial> partials);
  /// Gives what two neighbouring runs of members come to, from what each does.
  using Join = llvm::function_ref<Values(const Values &earlier, const Values &later)>;
  /// What the members up to this one come to, and what all do. The thread group must be within one
  /// warp.
  std::pair<Values, Values> scan(Values own, Join join);

private:
  /// Combines among `count` threads of a warp that are `step` apart.
  void reduceInWarp(Partial &partial, int64_t count, int64_t step);

  Thread &thread;
  int64_t members;
  /// The distance between neighbouring members.
  int64_t stride;
};

} // namespace tcc::emit
