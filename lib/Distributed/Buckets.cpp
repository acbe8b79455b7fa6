// A bucket is one NCCL group, and so one launch. Its tensors stay where they are: nothing is copied
// into a flat buffer.
#include "plan/Plan.h"
#include "prim/Collective.h"
#include "tcc/Distributed/Passes.h"

using namespace mlir;

namespace tcc {

#define GEN_PASS_DEF_FILLBUCKETSPASS
#include "tcc/Distributed/Passes.h.inc"

namespace {

using plan::CollectiveOp;

/// Keeps a group well under the 2,048 operations that NCCL allows, with a part for each of 8 ranks.
constexpr size_t mostTensors = 128;

bool isGather(CollectiveOp op) { return op.getKind() == prim::CollectiveKind::Unshard; }

void startEarly(CollectiveOp op) {
  Operation *last = nullptr;
  for (Value input : op.getInputs()) {
    Operation *producer = input.getDefiningOp();
    if (!producer) // Gathering every weight at the start would only take memory.
      return;
    last = last && producer->isBeforeInBlock(last) ? last : producer;
  }
  op->moveAfter(last);
}

struct Bucket {
  SmallVector<CollectiveOp> members;
  SmallVector<Value> inputs, outputs;
  int64_t bytes = 0;

  void add(CollectiveOp op) {
    members.push_back(op);
    llvm::append_range(inputs, op.getInputs());
    llvm::append_range(outputs, op.getResults());
    bytes += plan::bytesOf(isGather(op) ? ValueRange(op.getResults()) : op.getInputs()).hint();
  }

  bool isNeededBy(Operation &step) const {
    return llvm::any_of(step.getOperands(),
                        [&](Value v) { return llvm::is_contained(outputs, v); });
  }

  /// Puts one collective in the place of the last member, and empties the bucket.
  void send() {
    Bucket full = std::exchange(*this, {});
    if (full.members.size() < 2)
      return;
    CollectiveOp last = full.members.back();
    OpBuilder b(last);
    auto lines = llvm::map_to_vector(full.members, [](CollectiveOp op) { return op.getLoc(); });
    auto joined = CollectiveOp::create(b, b.getFusedLoc(lines), ValueRange(full.outputs).getTypes(),
                                       full.inputs, ValueRange(), last.getKind(),
                                       last.getReduction(), last.getRoot(), last.getRanks());
    for (auto [before, after] : llvm::zip_equal(full.outputs, joined.getResults()))
      before.replaceAllUsesWith(after);
    for (CollectiveOp member : full.members)
      member.erase();
  }
};

void fillBuckets(Block &body, int64_t bucketBytes) {
  auto collectives = llvm::to_vector(body.getOps<CollectiveOp>());
  if (collectives.empty())
    return;
  // Those with one producer keep their order, since each goes just after it.
  llvm::for_each(llvm::reverse(collectives), startEarly);

  using Kind = std::tuple<prim::CollectiveKind, prim::RankReduction, int64_t, int64_t>;
  llvm::MapVector<Kind, Bucket> open;
  for (Operation &step : llvm::make_early_inc_range(body)) {
    for (auto &[kind, bucket] : open)
      if (bucket.isNeededBy(step))
        bucket.send();
    auto op = dyn_cast<CollectiveOp>(step);
    if (!op || isGather(op))
      continue;
    Bucket &bucket = open[{op.getKind(), op.getReduction(), op.getRoot(), op.getRanks()}];
    if (bucket.inputs.size() + op.getNumOperands() > mostTensors)
      bucket.send();
    bucket.add(op);
    if (bucket.bytes >= bucketBytes)
      bucket.send();
  }
}

/// Each bucket of parameters is gathered while the steps use the ones before it.
void gatherAhead(Block &body, int64_t bucketBytes) {
  // With one, a large parameter would have only the time of a small one's steps.
  constexpr size_t bucketsOfLead = 2;
  std::vector<Bucket> buckets;
  SmallVector<Operation *> firstUsers;
  DenseSet<Operation *> seen;
  for (Operation &step : body) {
    for (Value operand : step.getOperands()) {
      auto gather = operand.getDefiningOp<CollectiveOp>();
      if (!gather || !isGather(gather) || !seen.insert(gather).second)
        continue;
      if (buckets.empty() || buckets.back().bytes >= bucketBytes ||
          buckets.back().inputs.size() >= mostTensors) {
        buckets.emplace_back();
        firstUsers.push_back(&step);
      }
      buckets.back().add(gather);
    }
  }
  for (auto [index, bucket] : llvm::enumerate(buckets)) {
    for (CollectiveOp member : bucket.members)
      member->moveBefore(firstUsers[index - std::min(index, bucketsOfLead)]);
    bucket.send();
  }
}

} // namespace

struct FillBuckets : impl::FillBucketsPassBase<FillBuckets> {
  void run(ModuleOp program) override {
    prim::ReplicationAttr replication = prim::replicationAttribute.of(program);
    // Otherwise each rank may have a graph of its own, and they agree only on the written order.
    if (!replication)
      return;
    for (auto entry : program.getOps<func::FuncOp>()) {
      require(entry.getBody().hasOneBlock(), "an entry point must have one block");
      fillBuckets(entry.front(), replication.getBucketBytes());
      gatherAhead(entry.front(), replication.getBucketBytes());
    }
  }
};

} // namespace tcc
