#include "Waits.h"

#include "Memory.h"
#include "prim/Tuning.h"

#include "llvm/ADT/SetVector.h"

#include <numeric>

using namespace mlir;

namespace tcc::plan {
namespace {

/// The steps that have started on one other stream and that nothing has waited for, oldest first.
class InFlight {
public:
  explicit InFlight(Lane lane) : lane(lane) {}

  bool takes(Operation *op) const { return laneOf(op) == lane; }

  void start(Step step) {
    running.push_back(step);
    for (Value buffer : step->getOperands())
      lastUse[buffer] = running.size();
    for (Value buffer : step.getWrites())
      lastWrite[buffer] = running.size();
  }

  /// How many must end before `op` starts.
  size_t blocking(Operation *op) const {
    // A jump leaves the order in which this counts.
    if (isa<func::ReturnOp, LoopOp, RepeatOp>(op))
      return count();
    auto step = dyn_cast<Step>(op);
    auto wait = dyn_cast<WaitOp>(op);
    // Any other lane must end within its graph, and these steps may lie between two graphs.
    if (lane != Lane::Ranks &&
        (isa<CollectiveOp, CustomOp>(op) || (wait && wait.getLane() == Lane::Ranks)))
      return count();
    if (!step || wait || takes(op))
      return 0;
    size_t needed = ended;
    for (Value buffer : step.getReads())
      needed = std::max(needed, lastWrite.lookup(buffer));
    for (Value buffer : step.getWrites())
      needed = std::max(needed, lastUse.lookup(buffer));
    return needed - ended;
  }

  ArrayRef<Step> steps() const { return ArrayRef(running).drop_front(ended); }
  size_t count() const { return steps().size(); }

  /// Returns their buffers.
  llvm::SetVector<Value> endOldest(size_t number) {
    llvm::SetVector<Value> buffers;
    for (Step step : steps().take_front(number))
      buffers.insert_range(step->getOperands());
    ended += number;
    return buffers;
  }

  void waitBefore(Operation *op, size_t number) {
    if (number == 0)
      return;
    OpBuilder b(op);
    llvm::SetVector<Value> buffers = endOldest(number);
    WaitOp::create(b, op->getLoc(), buffers.getArrayRef(), static_cast<int64_t>(count()), lane);
  }

  const Lane lane;

private:
  SmallVector<Step> running;
  size_t ended = 0;
  /// Numbers in `running`, counted from 1.
  DenseMap<Value, size_t> lastUse, lastWrite;
};

/// The bytes of temporaries at each step of an entry, at the typical sizes.
class Headroom {
public:
  explicit Headroom(func::FuncOp entry) {
    for (Step step : entry.getOps<Step>())
      times.try_emplace(step, times.size());
    live.resize(times.size() + 1);
    for (Lifetime life : lifetimesIn(entry)) {
      Value buffer = life.buffer;
      live[life.first] += bytesOf(buffer).hint();
      live[life.last + 1] -= bytesOf(buffer).hint();
      lastUse[buffer] = life.last;
    }
    std::partial_sum(live.begin(), live.end(), live.begin());
    peak = *llvm::max_element(live);
  }

  /// Whether these steps can keep their buffers during `later`, within the peak.
  bool allows(ArrayRef<Step> steps, Operation *later) const {
    int64_t time = times.at(later), bytes = live[time];
    for (Step step : steps)
      for (Value buffer : step->getOperands())
        bytes += lastUse.lookup_or(buffer, time) < time ? bytesOf(buffer).hint() : 0;
    return bytes <= peak;
  }

  int64_t distance(Operation *from, Operation *to) const { return times.at(to) - times.at(from); }

private:
  DenseMap<Operation *, int64_t> times;
  DenseMap<Value, int64_t> lastUse;
  std::vector<int64_t> live;
  int64_t peak = 0;
};

/// It writes only state, and shares no control block with the kernels beside it.
bool isUpdate(Operation *op, const SymbolTable &kernels) {
  auto launch = dyn_cast<LaunchOp>(op);
  return launch && llvm::all_of(launch.getOutputs(), llvm::IsaPred<BlockArgument>) &&
         !kernels.lookup<kernel::FuncOp>(launch.getKernel()).usesControl();
}

} // namespace

void insertWaits(func::FuncOp entry, Lane lane, const Deadlines &deadlines) {
  InFlight beside(lane);
  for (Operation &op : entry.front()) {
    size_t needed = beside.blocking(&op);
    if (Operation *due = deadlines.lookup(&op))
      for (auto [index, step] : llvm::enumerate(beside.steps()))
        needed = step == due ? std::max(needed, index + 1) : needed;
    beside.waitBefore(&op, needed);
    if (beside.takes(&op))
      beside.start(cast<Step>(op));
  }
}

void branchUpdates(func::FuncOp entry, const SymbolTable &kernels) {
  // By then an update has long finished, so waiting for it costs nothing and frees its gradient.
  constexpr int64_t longestOverlap = 8;
  Headroom memory(entry);
  auto canOverlap = [&](Step update) {
    InFlight alone(Lane::Branch);
    alone.start(update);
    for (Operation *op = update->getNextNode(); !alone.blocking(op); op = op->getNextNode()) {
      if (!isa<Step>(op))
        continue;
      if (memory.distance(update, op) > longestOverlap || !memory.allows(update, op))
        return false;
      if (isa<LibraryCall>(op))
        return true;
    }
    return false;
  };

  InFlight branch(Lane::Branch);
  for (Operation &op : entry.front()) {
    if (isUpdate(&op, kernels) && canOverlap(cast<Step>(op)) &&
        prim::switchByTuning(entry, "updates beside backward", /*byDefault=*/true))
      cast<LaunchOp>(op).setOnBranch(true);
    ArrayRef<Step> staying = branch.steps().drop_front(branch.blocking(&op));
    while (isa<Step>(op) && !staying.empty() &&
           (memory.distance(staying.front(), &op) > longestOverlap || !memory.allows(staying, &op)))
      staying = staying.drop_front();
    branch.waitBefore(&op, branch.count() - staying.size());
    if (branch.takes(&op))
      branch.start(cast<Step>(op));
  }
}

static LogicalResult verifyWaits(func::FuncOp entry, InFlight beside) {
  StringRef what = beside.lane == Lane::Ranks    ? "collective"
                   : beside.lane == Lane::Branch ? "launch on the branch"
                                                 : "copy";
  for (Operation &op : entry.front()) {
    if (beside.blocking(&op) > 0)
      return op.emitError("this step does not wait for a ") << what << " that may still be running";
    if (beside.takes(&op))
      beside.start(cast<Step>(op));
    auto wait = dyn_cast<WaitOp>(op);
    if (!wait || wait.getLane() != beside.lane)
      continue;
    if (wait.getPending() < 0 || std::cmp_greater_equal(wait.getPending(), beside.count()))
      return wait.emitError("this step waits for no ") << what;
    llvm::SetVector<Value> buffers = beside.endOldest(beside.count() - wait.getPending());
    buffers.set_subtract(wait.getKept());
    if (!buffers.empty())
      return wait.emitError("this step must keep every buffer of each ") << what << " that it ends";
  }
  return success();
}

LogicalResult verifyWaits(func::FuncOp entry) {
  for (LaunchOp launch : entry.getOps<LaunchOp>())
    if (launch.getOnBranch() &&
        SymbolTable::lookupNearestSymbolFrom<kernel::FuncOp>(launch, launch.getKernelAttr())
            .usesControl())
      return launch.emitError("a kernel that uses the control block cannot run on the branch");
  return success(
      llvm::all_of(std::array{Lane::Ranks, Lane::Branch, Lane::ToDevice, Lane::ToHost},
                   [&](Lane lane) { return succeeded(verifyWaits(entry, InFlight(lane))); }));
}

} // namespace tcc::plan
