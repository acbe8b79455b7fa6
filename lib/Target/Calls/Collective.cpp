// A collective is a group of NCCL calls.
#include "prim/Collective.h"
#include "LibraryCall.h"

using namespace mlir;

namespace tcc::calls {
namespace {

struct CollectiveLowering final : LoweringOf<prim::CollectiveOp> {
  using LoweringOf::LoweringOf;

  const char *whyUnfused() override { return "a collective is a library call"; }

  void lower(fusion::CallBuilder &b) override {
    b.lowerTo<plan::CollectiveOp>(*this, getKind(), getReduction(), getRoot(), getRanks());
  }
};

TCC_SAME_IN_ABI(CollectiveKind::AllReduce);
TCC_SAME_IN_ABI(CollectiveKind::AllGather);
TCC_SAME_IN_ABI(CollectiveKind::ReduceScatter);
TCC_SAME_IN_ABI(CollectiveKind::Broadcast);
TCC_SAME_IN_ABI(CollectiveKind::AllToAll);
TCC_SAME_IN_ABI(CollectiveKind::ReduceShards);
TCC_SAME_IN_ABI(CollectiveKind::GatherShards);
TCC_SAME_IN_ABI(CollectiveKind::Unshard);
TCC_SAME_IN_ABI(RankReduction::Sum);
TCC_SAME_IN_ABI(RankReduction::Prod);
TCC_SAME_IN_ABI(RankReduction::Max);
TCC_SAME_IN_ABI(RankReduction::Min);
TCC_SAME_IN_ABI(RankReduction::Mean);

struct CollectiveCall final : CallOf<plan::CollectiveOp> {
  using CallOf::CallOf;

  LogicalResult verifyCall() override {
    if (getInputs().empty() || getInputs().size() != getWritten().size())
      return emitOpError("needs an input, and one output for each");
    return success();
  }

  std::optional<unsigned> overwrittenInput(unsigned output) override {
    return prim::worksInPlace(getKind()) ? std::optional(output) : std::nullopt;
  }

  /// Those of the whole tensors, which is what its time grows with.
  Expr bytes() override {
    bool gathers =
        getKind() == prim::CollectiveKind::AllGather || getKind() == prim::CollectiveKind::Unshard;
    return plan::bytesOf(gathers ? getWritten() : ValueRange(getInputs()));
  }

  void count(plan::Totals &totals) override {
    totals.collectives = totals.collectives + 1;
    totals.collectiveBytes = totals.collectiveBytes + bytes();
  }

  StringRef reportKind() override { return "collective"; }

  void describe(plan::ReportStream &report) override {
    report.attribute("op", prim::stringifyCollectiveKind(getKind()));
    report.attribute("tensors", getInputs().size());
  }

  plan::RecordIndex writeRecord(StepWriter &writer) override {
    using abi::Collective, abi::Transfer;
    std::vector<Record<Transfer>> transfers;
    for (auto [from, to] : llvm::zip_equal(getInputs(), getOutputs()))
      transfers.push_back(writer.tables.record<Transfer>()
                              .set(&Transfer::from, writer.buffer(from))
                              .set(&Transfer::to, writer.buffer(to))
                              .set(&Transfer::dtype, prim::typeOf(from).getDtype()));
    Record<Collective> record = writer.tables.record<Collective>();
    record.set(&Collective::kind, static_cast<abi::CollectiveKind>(getKind()))
        .set(&Collective::reduction, static_cast<abi::RankReduction>(getReduction()))
        .set(&Collective::root, getRoot())
        .set(&Collective::ranks, getRanks())
        .set(&Collective::transfers, transfers);
    return {abi::StepKind::Collective, writer.add(&abi::Program::collectives, record)};
  }
};

} // namespace
} // namespace tcc::calls

void tcc::plan::CollectiveOp::attachModels(MLIRContext &context) {
  calls::attachRoutine<calls::CollectiveLowering, calls::CollectiveCall>(context);
}
