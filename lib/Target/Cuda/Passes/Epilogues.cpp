// What cuBLASLt does to a matmul before it writes it. No rule here has been timed on a GPU: each
// rests on the bytes that it saves, and on what others have published.
//
// ReLU is left out. NVIDIA defines it as max(x, 0) and says nothing of NaN, which PyTorch passes on
// and which a training step must see to skip its update.
//
// Only tuning chooses these:
// - GELU with its input as a second result, and GELU's gradient. They save one pass over the
//   activation, but the library applies GELU to the sum before rounding it. So no kernel can
//   recompute the same bits, and both tensors are saved.
// - The bias gradient in bf16. By the names of its kernels, cuBLAS 13 has it on Hopper only for
// f16,
//   so a bf16 matmul would fall back to a kernel for Ampere.
#include "Matmuls.h"
#include "prim/Rewrite.h"
#include "prim/Rules.h"
#include "prim/Target.h"
#include "prim/Tuning.h"
#include "tcc/Analysis/Layout.h"
#include "tcc/Target/Cuda/Passes.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

#define GEN_PASS_DEF_FUSEGELUPASS
#define GEN_PASS_DEF_CHOOSEMATMULSPASS
#include "tcc/Target/Cuda/Passes.h.inc"

namespace {

bool keepsElements(Operation *op) {
  return isa_and_nonnull<ReshapeOp, ConvertOp>(op) && isFree(op);
}

/// What `value` is made from by reshapes and widening.
Value sourceOf(Value value) {
  while (keepsElements(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

/// The matmul of `dtype` that `value` is made from in that way, if nothing else needs it.
MatmulOp soleMatmulOf(Value value, DType dtype) {
  while (value.hasOneUse() && keepsElements(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  auto matmul = value.getDefiningOp<MatmulOp>();
  return matmul && value.hasOneUse() && matmul.isLinear() && typeOf(value).getDtype() == dtype
             ? matmul
             : nullptr;
}

/// The op of kind `Op` whose result `op` rounds, or `op` itself.
template <typename Op> Op beforeRounding(Operation *op) {
  if (!isa<ConvertOp>(op))
    return dyn_cast<Op>(op);
  Value wide = op->getOperand(0);
  return wide.hasOneUse() && !isFree(op) ? wide.getDefiningOp<Op>() : nullptr;
}

/// A copy of `matmul` for its caller to amend, which takes the place of `op`.
MatmulOp replaceWithCopy(Operation *op, MatmulOp matmul) {
  prim::Builder b(matmul.getLoc(), op);
  b.setLoc(b.getFusedLoc({matmul.getLoc(), op->getLoc()}));
  auto copy = cast<MatmulOp>(b.clone(*matmul));
  copy->setLoc(b.getLoc());
  Value result = op->getResult(0);
  result.replaceAllUsesWith(reshape(b.use(copy), typeOf(result).getSizes()).value());
  return copy;
}

/// Whether `value` goes through memory in any case. The library would otherwise make it be written
/// and read, where a kernel could have computed it while adding.
bool isInMemory(Value value) {
  Value source = sourceOf(value);
  Operation *op = source.getDefiningOp();
  if (!op || isa<Call, MaterializeOp>(op))
    return true;
  // A residual stream. A sum of rows of embeddings is none: it is cheaper to look up again.
  auto sum = beforeRounding<AddOp>(op);
  return sum && llvm::any_of(sum->getOperands(), [](Value term) {
           return sourceOf(term).getDefiningOp<Call>() != nullptr;
         });
}

void accumulate(Operation *op) {
  auto add = beforeRounding<AddOp>(op);
  if (!add)
    return;
  DType dtype = typeOf(op->getResult(0)).getDtype();
  MatmulOp matmul;
  Value sum;
  for (unsigned side : {1, 0}) {
    MatmulOp term = soleMatmulOf(add->getOperand(side), dtype);
    Value other = sourceOf(add->getOperand(1 - side));
    // Of two matmuls the later adds, so that neither moves past the other.
    if (term && typeOf(other).getDtype() == dtype && isInMemory(other) &&
        (!matmul || matmul->isBeforeInBlock(term)))
      std::tie(matmul, sum) = std::pair(term, other);
  }
  if (!matmul)
    return;
  MatmulOp copy = replaceWithCopy(op, matmul);
  prim::Builder b(copy.getLoc(), copy);
  copy.getAddendsMutable().append(reshape(b.use(sum), copy.getType().getSizes()).value());
}

bool hasAlignedSizes(MatmulOp op) {
  return llvm::all_of(op.getRhs().getType().getSizes(), isAligned);
}

/// The matmul that has `matrix`, [K, columns], as a factor, and whether as the right one.
std::pair<MatmulOp, bool> matmulOverRowsOf(Value matrix) {
  for (Operation *user : matrix.getUsers()) {
    if (auto matmul = dyn_cast<MatmulOp>(user);
        matmul && matmul.getRhs() == matrix && matmul.getLhs().getDefiningOp<TransposeOp>())
      return {matmul, true};
    if (isa<TransposeOp>(user))
      for (Operation *next : user->getUsers())
        if (auto matmul = dyn_cast<MatmulOp>(next);
            matmul && next->getOperand(0) == user->getResult(0))
          return {matmul, false};
  }
  return {};
}

/// The sum reads the gradient once, in about the time of a matmul with 230 columns more. So the
/// epilogue can afford a slower algorithm only beside a narrow matmul; users have reported it to
/// slow the widest models down.
constexpr int64_t widestToSum = 2048;

/// A kernel that writes the gradient sums it in passing, so this is only for one that a call wrote.
void fuseBiasGradient(ConvertOp op, DenseSet<Value> &inBackward) {
  auto total = beforeRounding<ReduceOp>(op);
  if (!total || total.getKind() != Reduction::Sum || total.getType().getRank() != 2 ||
      !llvm::equal(total.getAxes(), std::array{0}))
    return;
  auto widened = total.getInput().getDefiningOp<ConvertOp>();
  if (!widened || !inBackward.contains(widened.getInput()))
    return;
  Value gradient = widened.getInput();
  std::optional<MatrixLayout> layout = findMatrixLayout(gradient);
  if (!layout || layout->transposed ||
      !(isa<BlockArgument>(layout->base) || layout->base.getDefiningOp<Call>()))
    return;
  auto [matmul, right] = matmulOverRowsOf(gradient);
  Value result = op.getResult();
  if (!matmul || !hasHalfMatrices(matmul) || !matmul.isLinear() || matmul.getBias() ||
      matmul.getType().getDtype() != typeOf(result).getDtype())
    return;
  ShapeRef sizes = matmul.getType().getSizes();
  if (!llvm::all_of(sizes, [](const Expr &size) { return size.isConstant() && isAligned(size); }) ||
      !llvm::all_of(result.getUsers(), [&](Operation *user) {
        return matmul->isBeforeInBlock(user) || isa<ReshapeOp>(user);
      }))
    return;

  // The reshapes of the sum move behind the matmul, which autodiff puts later.
  SmallVector<Operation *> early;
  for (Operation *user : result.getUsers()) {
    if (matmul->isBeforeInBlock(user))
      continue;
    if (!llvm::all_of(user->getUsers(),
                      [&](Operation *next) { return matmul->isBeforeInBlock(next); }))
      return;
    early.push_back(user);
  }
  bool isLikelyFaster = typeOf(gradient).getDtype() == DType::F16 &&
                        sizes[right ? 0 : 1].constantTerm() <= widestToSum;
  if (!switchByTuning(op, concatenate("bias gradient as an epilogue of ", matmul.getType()),
                      isLikelyFaster))
    return;

  prim::Builder b(matmul.getLoc(), matmul->getNextNode());
  auto fused =
      b.makeOp<MatmulOp>(TypeRange{matmul.getType(), matmul.getType()}, matmul.getLhs(),
                         matmul.getRhs(), ValueRange(), /*gelu=*/false, /*padded=*/false,
                         /*split=*/IntegerAttr(), /*sums_rhs=*/right, /*gelu_slope=*/false);
  matmul.getResult().replaceAllUsesWith(fused.getResult());
  inBackward.erase(matmul.getResult());
  inBackward.insert(fused.getResult());
  matmul.erase();
  b.setLoc(op.getLoc());
  result.replaceAllUsesWith(
      reshape(b.use(fused.getBiasGradient()), typeOf(result).getSizes()).value());
  for (Operation *user : early)
    user->moveBefore(b.getInsertionBlock(), b.getInsertionPoint());
}

bool suitsGelu(MatmulOp op) { return op && hasHalfMatrices(op) && hasAlignedSizes(op); }

void fuseGelu(ConvertOp rounding) {
  auto activation = beforeRounding<GeluOp>(rounding);
  if (!activation || !activation.getApproximate())
    return;
  DType dtype = rounding.getType().getDtype();
  if (MatmulOp matmul = soleMatmulOf(activation.getInput(), dtype)) {
    if (suitsGelu(matmul) &&
        switchByTuning(rounding, "GELU as an epilogue", targetOf(rounding).getFusedGelu()))
      replaceWithCopy(rounding, matmul).setGelu(true);
    return;
  }
  auto matmul = sourceOf(activation.getInput()).getDefiningOp<MatmulOp>();
  if (!suitsGelu(matmul) || !matmul.isLinear() || matmul.getType().getDtype() != dtype ||
      !switchByTuning(rounding, "GELU as an epilogue that keeps its input", /*byDefault=*/false))
    return;
  prim::Builder b(matmul.getLoc(), matmul);
  b.setLoc(b.getFusedLoc({matmul.getLoc(), rounding.getLoc()}));
  auto fused = b.makeOp<MatmulOp>(TypeRange{matmul.getType(), matmul.getType()}, matmul.getLhs(),
                                  matmul.getRhs(), matmul.getAddends(),
                                  /*gelu=*/true, /*padded=*/false, /*split=*/IntegerAttr(),
                                  /*sums_rhs=*/false, /*gelu_slope=*/false);
  matmul.getResult().replaceAllUsesWith(fused.getSecond());
  rounding.replaceAllUsesWith(reshape(b.use(fused), rounding.getType().getSizes()).value());
}

void fuseGeluSlope(ConvertOp rounding) {
  auto product = beforeRounding<MulOp>(rounding);
  auto slope = product ? product.getRhs().getDefiningOp<GeluSlopeOp>() : nullptr;
  if (!slope || !slope.getApproximate())
    return;
  DType dtype = rounding.getType().getDtype();
  MatmulOp matmul = soleMatmulOf(product.getLhs(), dtype);
  Value input = sourceOf(slope.getInput());
  if (!suitsGelu(matmul) || matmul.getBias() || typeOf(input).getDtype() != dtype ||
      !input.getDefiningOp<Call>() ||
      !switchByTuning(rounding, "GELU's gradient as an epilogue", /*byDefault=*/false))
    return;
  MatmulOp copy = replaceWithCopy(rounding, matmul);
  prim::Builder b(copy.getLoc(), copy);
  copy.getAddendsMutable().append(reshape(b.use(input), copy.getType().getSizes()).value());
  copy.setGeluSlope(true);
}

SmallVector<Operation *> opsOf(Block &body) {
  return llvm::to_vector(llvm::make_pointer_range(body.without_terminator()));
}

} // namespace

void accumulateInMatmuls(Block &body) {
  for (Operation *op : opsOf(body))
    if (!op->use_empty())
      accumulate(op);
  eraseDeadOps(body);
}

void fuseBiasGradients(func::FuncOp function) {
  DenseSet<Value> inBackward = backwardValues(function);
  for (auto rounding : llvm::to_vector(function.getOps<ConvertOp>()))
    fuseBiasGradient(rounding, inBackward);
  eraseDeadOps(function.front());
}

/// The library's tanh is an approximation that only 16-bit results hide.
struct FuseGelu : impl::FuseGeluPassBase<FuseGelu> {
  void run(ModuleOp program) override {
    for (Block *block : blocksOf(program)) {
      eraseDeadOps(*block);
      for (auto fuse : {fuseGelu, fuseGeluSlope})
        llvm::for_each(llvm::to_vector(block->getOps<ConvertOp>()), fuse);
      eraseDeadOps(*block);
    }
  }
};

struct ChooseMatmuls : impl::ChooseMatmulsPassBase<ChooseMatmuls> {
  using Base::Base;

  void run(ModuleOp program) override {
    // After the partition the same rules would find more, and so change a result.
    if (hasReached(program, Stage::MatmulsChosen))
      return;
    markReached(program, Stage::MatmulsChosen);
    if (exactRounding)
      return;
    for (Block *block : blocksOf(program)) {
      accumulateInMatmuls(*block);
      if (auto function = dyn_cast<func::FuncOp>(block->getParentOp()))
        fuseBiasGradients(function);
      padMatmuls(*block);
    }
  }
};

} // namespace tcc
