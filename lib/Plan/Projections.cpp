#include "Projections.h"

#include "prim/Port.h"
#include "tcc/Runtime/Abi.h"

using namespace mlir;

namespace tcc::plan {
namespace {

/// A matmul moves up past at most this many steps, during which its result takes memory.
constexpr int64_t farthestMove = 6;

/// The name of the parameter that `value` is, or an empty one.
std::string parameterName(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  if (!argument)
    return "";
  prim::Port port = prim::portOf(argument);
  return port.role == prim::Role::Parameter ? port.name : "";
}

/// Whether it is a parameter after whose end another can start.
bool canAdjoin(Value value) {
  return !parameterName(value).empty() && bytesOf(value).knownDivisor() % abi::tensorAlignment == 0;
}

bool isProjection(MatmulOp op) {
  return op && op.getSizes()[0] == 1 && !op.getSum() && !op.getFinish() && !op.getSplit() &&
         !op.getResultStride() && canAdjoin(op.getRhs()) &&
         (!op.getBias() || canAdjoin(op.getBias()));
}

bool canBatch(MatmulOp a, MatmulOp b) {
  auto form = [](MatmulOp op) {
    return std::tuple(op.getLhs(), op.getRhs().getType(), op.getSizesAttr(), op.getLhsLayoutAttr(),
                      op.getRhsLayoutAttr(), op.getLhsTransposed(), op.getRhsTransposed(),
                      op.getFallbackAttr());
  };
  return a && b && form(a) == form(b) && isProjection(a) && isProjection(b);
}

/// How far the second buffer lies after the first, if they are in one block and in that order.
std::optional<Expr> distanceBetween(Value first, Value second) {
  auto within = [&](auto kind) -> std::optional<Expr> {
    auto a = first.getDefiningOp<decltype(kind)>();
    auto b = second.getDefiningOp<decltype(kind)>();
    if (!a || !b || prim::typeOf(first).getDtype() != prim::typeOf(second).getDtype() ||
        !provablyLessOrEqual(a.getOffset() + bytesOf(first), b.getOffset()))
      return std::nullopt;
    return b.getOffset() - a.getOffset();
  };
  return first.getDefiningOp<SavedOp>() ? within(SavedOp()) : within(TemporaryOp());
}

/// Which parameter lies just after which. All entry points must agree on that.
class Neighbours {
public:
  bool allow(Value first, Value second) const {
    std::string a = parameterName(first), b = parameterName(second);
    if (next.contains(a))
      return next.at(a) == b;
    if (hasPrevious.contains(b))
      return false;
    while (b != a && next.contains(b))
      b = next.at(b);
    return b != a;
  }

  void add(Value first, Value second) {
    next[parameterName(first)] = parameterName(second);
    hasPrevious.insert(parameterName(second));
  }

private:
  std::map<std::string, std::string> next;
  std::set<std::string> hasPrevious;
};

} // namespace

void gatherProjections(func::FuncOp entry) {
  for (auto matmul : llvm::to_vector(entry.getOps<MatmulOp>())) {
    Operation *earlier = matmul->getPrevNode();
    for (int64_t passed = 0; earlier && passed <= farthestMove; ++passed) {
      if (canBatch(dyn_cast<MatmulOp>(earlier), matmul)) {
        matmul->moveAfter(earlier);
        break;
      }
      earlier = earlier->getPrevNode();
    }
  }
}

void batchProjections(ModuleOp program) {
  Neighbours neighbours;
  for (auto entry : program.getOps<func::FuncOp>()) {
    MatmulOp previous;
    std::optional<Expr> stride;
    for (Step step : entry.getOps<Step>()) {
      auto matmul = dyn_cast<MatmulOp>(*step);
      MatmulOp before = std::exchange(previous, matmul);
      if (!canBatch(before, matmul))
        continue;
      std::optional<Expr> distance =
          distanceBetween(before.getOutputs()[0], matmul.getOutputs()[0]);
      if (!distance || (before.getJoined() && distance != stride) ||
          !neighbours.allow(before.getRhs(), matmul.getRhs()) ||
          (matmul.getBias() && !neighbours.allow(before.getBias(), matmul.getBias())))
        continue;
      neighbours.add(before.getRhs(), matmul.getRhs());
      if (matmul.getBias())
        neighbours.add(before.getBias(), matmul.getBias());
      stride = distance;
      matmul.setJoined(true);
      // The call reads the input once.
      matmul.setBytes(matmul.getBytes() - matmul.getSizes()[1] * matmul.getSizes()[3] *
                                              byteWidth(matmul.getLhs().getType().getDtype()));
    }
  }
}

} // namespace tcc::plan
