// Local rewrites that change no value, and the merging of equal ops.
#include "prim/Rewrite.h"
#include "tcc/Transforms/Passes.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/CSE.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

#define GEN_PASS_DEF_SIMPLIFYPASS
#include "tcc/Transforms/Passes.h.inc"

namespace {

bool isConstant(Value value, double expected) {
  std::optional<Scalar> constant = constantOf(value);
  return constant && constant->toDouble() == expected &&
         (!constant->isFloat() || std::signbit(constant->toDouble()) == std::signbit(expected));
}

/// An op with several results stays for the sake of those that have elements.
void foldEmptyResults(prim::Builder &b, Operation *op) {
  for (Value result : op->getResults())
    if (!result.use_empty() && typeOf(result).getNumElements() == 0)
      result.replaceAllUsesWith(fullLike(b.use(result), 0).value());
}

Tensor foldToConstant(prim::Builder &b, Operation *op) {
  Tensor result = b.use(op->getResult(0));
  if (isa<ConstantOp, MaterializeOp, HandoffOp>(op))
    return {};
  if (result.numElements() == 0)
    return fullLike(result, 0);
  if (auto iota = dyn_cast<IotaOp>(op); iota && result.size(iota.getAxis()) == 1)
    return fullLike(result, 0);
  if (auto reduce = dyn_cast<ReduceOp>(op); reduce && b.use(reduce.getInput()).numElements() == 0)
    return fullLike(result, identityOf(reduce.getKind(), result.dtype()));
  // A float out of an integer's range is left to the kernel, so that one rule decides it.
  bool keepsValue =
      isa<View>(op) || (isa<ConvertOp>(op) && (isFloat(result.dtype()) || isFree(op)));
  std::optional<Scalar> constant = keepsValue ? constantOf(op->getOperand(0)) : std::nullopt;
  return constant ? fullLike(result, *constant) : Tensor();
}

/// Computes before repeating, so that a small value stays small when it is stored or saved.
Tensor computeBeforeBroadcast(prim::Builder &b, Operation *op) {
  if (!isa<Elementwise, CheckIndexOp>(op))
    return {};
  prim::TensorType type = typeOf(op->getResult(0));
  Shape sizes(type.getRank(), 1);
  for (Value operand : op->getOperands()) {
    if (auto repeated = operand.getDefiningOp<BroadcastOp>())
      sizes = broadcastShapes(sizes, repeated.getInput().getType().getSizes());
    else if (!constantOf(operand))
      return {};
  }
  if (ShapeRef(sizes) == type.getSizes())
    return {};
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    if (std::optional<Scalar> constant = constantOf(operand))
      return b.constant(*constant, typeOf(operand).getDtype(), sizes).value();
    return broadcast(b.use(operand.getDefiningOp()->getOperand(0)), sizes).value();
  });
  Operation *small = b.clone(*op);
  small->setOperands(operands);
  small->getResult(0).setType(type.with(sizes));
  return broadcast(b.use(small->getResult(0)), type.getSizes());
}

Tensor simplifyTranspose(prim::Builder &b, TransposeOp op) {
  Tensor input = b.use(op.getInput());
  ArrayRef<int64_t> order = op.getOrder();
  if (auto inner = op.getInput().getDefiningOp<TransposeOp>())
    return transpose(b.use(inner.getInput()), applyPermutation(inner.getOrder(), order));
  if (llvm::is_sorted(llvm::filter_to_vector(order, [&](int64_t d) { return input.size(d) != 1; })))
    return reshape(input, op.getType().getSizes());

  // The library writes a transposed matmul for nothing: it is the matmul of the transposes.
  auto producer = op.getInput().getDefiningOp<MatmulOp>();
  int64_t last = input.rank() - 1;
  if (!producer || !producer.isLinear() || producer.getBias() || !producer->hasOneUse() ||
      order.back() != last - 1)
    return {};
  auto swap = [&](Tensor x) { return swapAxes(x, last - 1, last); };
  b.setLoc(producer.getLoc());
  Tensor swapped =
      matmul(swap(b.use(producer.getRhs())), swap(b.use(producer.getLhs())), {}, input.dtype());
  SmallVector<int64_t> remaining(order);
  std::swap(*llvm::find(remaining, last), remaining.back());
  return transpose(swapped, remaining);
}

Tensor simplifyConvert(prim::Builder &b, ConvertOp op) {
  auto inner = op.getInput().getDefiningOp<ConvertOp>();
  if (inner && isFree(inner))
    return convert(b.use(inner.getInput()), op.getType().getDtype());
  return op.getInput().getType() == op.getType() ? b.use(op.getInput()) : Tensor();
}

Tensor simplifySlice(prim::Builder &b, SliceOp op) {
  auto inner = op.getInput().getDefiningOp<SliceOp>();
  if (!inner || inner.getAxis() != op.getAxis())
    return {};
  return slice(b.use(inner.getInput()), op.getAxis(),
               inner.getStart() + op.getStart() * inner.getStep(),
               op.getType().getSizes()[op.getAxis()], op.getStep() * inner.getStep());
}

Tensor stageConcat(prim::Builder &b, ConcatOp op) {
  if (op.getInputs().size() <= mostPartsInOneStage)
    return {};
  return concatInStages(llvm::map_to_vector(op.getInputs(), [&](Value v) { return b.use(v); }),
                        op.getAxis());
}

Tensor dropNeutral(prim::Builder &b, Operation *op, double neutral, bool commutes) {
  if (isConstant(op->getOperand(1), neutral))
    return b.use(op->getOperand(0));
  return commutes && isConstant(op->getOperand(0), neutral) ? b.use(op->getOperand(1)) : Tensor();
}

Tensor simplify(prim::Builder &b, Operation *op) {
  if (Tensor constant = foldToConstant(b, op))
    return constant;
  if (Tensor smaller = computeBeforeBroadcast(b, op))
    return smaller;
  ShapeRef sizes = typeOf(op->getResult(0)).getSizes();
  auto inputOfSameOp = [&]() -> Tensor {
    Operation *inner = op->getOperand(0).getDefiningOp();
    return inner && inner->getName() == op->getName() ? b.use(inner->getOperand(0)) : Tensor();
  };
  return TypeSwitch<Operation *, Tensor>(op)
      .Case([&](ReshapeOp) { return inputOfSameOp() ? reshape(inputOfSameOp(), sizes) : Tensor(); })
      .Case([&](BroadcastOp) {
        return inputOfSameOp() ? broadcast(inputOfSameOp(), sizes) : Tensor();
      })
      .Case<NegOp, NotOp>([&](auto) { return inputOfSameOp(); })
      .Case([&](TransposeOp op) { return simplifyTranspose(b, op); })
      .Case([&](SliceOp op) { return simplifySlice(b, op); })
      .Case([&](ConvertOp op) { return simplifyConvert(b, op); })
      .Case([&](ConcatOp op) { return stageConcat(b, op); })
      .Case([&](AddOp) { return dropNeutral(b, op, -0.0, /*commutes=*/true); })
      .Case([&](SubOp) { return dropNeutral(b, op, 0.0, /*commutes=*/false); })
      .Case([&](MulOp) { return dropNeutral(b, op, 1.0, /*commutes=*/true); })
      .Case([&](DivOp) { return dropNeutral(b, op, 1.0, /*commutes=*/false); })
      .Case<AndOp, OrOp>([&](auto) {
        return op->getOperand(0) == op->getOperand(1) ? b.use(op->getOperand(0)) : Tensor();
      })
      .Case([&](SelectOp op) {
        if (!constantOf(op.getCondition()))
          return Tensor();
        return b.use(isConstant(op.getCondition(), 0) ? op.getOnFalse() : op.getOnTrue());
      })
      .Default(Tensor());
}

} // namespace

struct Simplify : impl::SimplifyPassBase<Simplify> {
  void run(ModuleOp program) override {
    // The first sweep leaves dead users behind, which hide from it that a value has only one.
    sweep(program);
    sweep(program);
  }

private:
  static void sweep(ModuleOp program) {
    rewriteEachOp(program, [](prim::Builder &b, Operation *op) {
      if (op->getNumResults() == 1)
        return simplify(b, op);
      foldEmptyResults(b, op);
      return Tensor();
    });
    IRRewriter rewriter(program.getContext());
    DominanceInfo dominance(program);
    eliminateCommonSubExpressions(rewriter, dominance, program);
  }
};

} // namespace tcc
