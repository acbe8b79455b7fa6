#include "Waits.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace tcc::plan {
namespace {

/// The collectives that have started and that nothing has waited for, oldest first.
class InFlight {
public:
  void start(CollectiveOp op) {
    running.push_back(op);
    for (Value buffer : op->getOperands())
      lastUse[buffer] = running.size();
    for (Value buffer : op.getOutputs())
      lastWrite[buffer] = running.size();
  }

  /// How many must end before `op` starts.
  size_t blocking(Operation *op) const {
    // A jump leaves the order in which this counts.
    if (isa<func::ReturnOp, LoopOp, RepeatOp>(op))
      return count();
    auto step = dyn_cast<Step>(op);
    if (!step || isa<CollectiveOp, WaitOp>(op))
      return 0;
    size_t needed = ended;
    for (Value buffer : step.getReads())
      needed = std::max(needed, lastWrite.lookup(buffer));
    for (Value buffer : step.getWrites())
      needed = std::max(needed, lastUse.lookup(buffer));
    return needed - ended;
  }

  size_t count() const { return running.size() - ended; }

  /// Returns their buffers.
  llvm::SetVector<Value> endOldest(size_t number) {
    llvm::SetVector<Value> buffers;
    for (CollectiveOp op : ArrayRef(running).slice(ended, number))
      buffers.insert_range(op->getOperands());
    ended += number;
    return buffers;
  }

private:
  SmallVector<CollectiveOp> running;
  size_t ended = 0;
  /// Numbers in `running`, counted from 1.
  DenseMap<Value, size_t> lastUse, lastWrite;
};

} // namespace

void insertWaits(func::FuncOp entry) {
  InFlight collectives;
  for (Operation &op : entry.front()) {
    if (size_t number = collectives.blocking(&op)) {
      OpBuilder b(&op);
      llvm::SetVector<Value> buffers = collectives.endOldest(number);
      WaitOp::create(b, op.getLoc(), buffers.getArrayRef(),
                     static_cast<int64_t>(collectives.count()));
    }
    if (auto collective = dyn_cast<CollectiveOp>(op))
      collectives.start(collective);
  }
}

LogicalResult verifyWaits(func::FuncOp entry) {
  InFlight collectives;
  for (Operation &op : entry.front()) {
    if (collectives.blocking(&op) > 0)
      return op.emitError("this step does not wait for a collective that may still be running");
    if (auto collective = dyn_cast<CollectiveOp>(op))
      collectives.start(collective);
    auto wait = dyn_cast<WaitOp>(op);
    if (!wait)
      continue;
    if (wait.getPending() < 0 || std::cmp_greater_equal(wait.getPending(), collectives.count()))
      return wait.emitError("this step waits for no collective");
    llvm::SetVector<Value> buffers = collectives.endOldest(collectives.count() - wait.getPending());
    buffers.set_subtract(wait.getKept());
    if (!buffers.empty())
      return wait.emitError("this step must keep every buffer of the collectives that it ends");
  }
  return success();
}

} // namespace tcc::plan
