// None of cuDNN's fused routines has been checked on a GPU, so only tuning chooses them.
#include "prim/Attention.h"
#include "prim/Rewrite.h"
#include "prim/Rules.h"
#include "prim/Tuning.h"
#include "tcc/Target/Cuda/Passes.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

#define GEN_PASS_DEF_CHOOSECUDNNPASS
#include "tcc/Target/Cuda/Passes.h.inc"

namespace {

void chooseForAttention(AttentionOp op) {
  if (op.getLogSumExp() || !suitsLibraries(op))
    return;
  SmallVector<AttentionBackwardOp, 1> backwards;
  for (Operation *user : op.getStatistics().getUsers())
    if (!backwards.emplace_back(dyn_cast<AttentionBackwardOp>(user)))
      return;
  SmallVector<std::string> candidates = {"tcc", "cuDNN forward"};
  if (!backwards.empty() && !op.getSumsWeights())
    candidates.push_back("cuDNN");
  std::string key = concatenate("attention of ", op.getQuery().getType(), " over ",
                                op.getValue().getType(), op.getDiagonal() ? ", causal" : "",
                                candidates.size() > 2 ? ", with backward" : "");
  size_t chosen = chooseByTuning(op, key, candidates);
  if (chosen == 0)
    return;
  op.setLogSumExp(true);
  op.setLibrary(true);
  op.getStatistics().setType(op.typeRule().back());
  for (AttentionBackwardOp backward : backwards) {
    backward.setLogSumExp(true);
    backward.setLibrary(chosen == 2);
  }
}

Tensor chooseForGroups(prim::Builder &b, Operation *candidate) {
  auto op = dyn_cast<GroupedMatmulOp>(candidate);
  if (!op || op.getStarts() || !op.dividesRows())
    return {};
  Tensor rows = b.use(op.getLhs()), ends = b.use(op.getEnds());
  if (byteWidth(rows.dtype()) != 2 || op.getType().getDtype() != rows.dtype() ||
      !op.flops().isConstant() || !ends.size(0).isConstant() ||
      rows.size(0).hint() > llvm::maxIntN(32) ||
      chooseByTuning(op,
                     concatenate("grouped matmul of ", rows.type(), " by ", op.getRhs().getType()),
                     {"tcc", "cuDNN"}) == 0)
    return {};
  auto copy = cast<GroupedMatmulOp>(b.clone(*op));
  {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(copy);
    copy.getStartsMutable().assign(convert(pad(ends, 0, 1, -1), DType::I32).value());
  }
  return select(b.iota({rows.size(0), 1}, 0) < slice(ends, 0, ends.size(0) - 1, 1), b.use(copy), 0);
}

} // namespace

struct ChooseCudnn : impl::ChooseCudnnPassBase<ChooseCudnn> {
  void run(ModuleOp program) override {
    if (!isTuned(program))
      return;
    program.walk(chooseForAttention);
    rewriteEachOp(program, chooseForGroups);
  }
};

} // namespace tcc
