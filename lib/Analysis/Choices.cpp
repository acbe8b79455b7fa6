#include "tcc/Analysis/Choices.h"

#include "tcc/Analysis/Repeats.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;
using namespace tcc::prim;

namespace tcc {
namespace {

constexpr double unknown = std::numeric_limits<double>::quiet_NaN();

bool holds(Comparison kind, double a, double b) {
  switch (kind) {
  case Comparison::Eq:
    return a == b;
  case Comparison::Ne:
    return a != b;
  case Comparison::Lt:
    return a < b;
  case Comparison::Le:
    return a <= b;
  case Comparison::Gt:
    return a > b;
  case Comparison::Ge:
    break;
  }
  return a >= b;
}

/// One element of `op`'s result, or NaN.
double evaluate(prim::Builder &b, Operation *op, ArrayRef<double> x) {
  double exact =
      TypeSwitch<Operation *, double>(op)
          .Case<ConvertOp, DetachOp>([&](auto) { return x[0]; })
          .Case([&](NegOp) { return -x[0]; })
          .Case([&](LogOp) { return std::log(x[0]); })
          .Case([&](SqrtOp) { return std::sqrt(x[0]); })
          .Case([&](RsqrtOp) { return 1 / std::sqrt(x[0]); })
          .Case([&](AddOp) { return x[0] + x[1]; })
          .Case([&](SubOp) { return x[0] - x[1]; })
          .Case([&](MulOp) { return x[0] * x[1]; })
          .Case([&](DivOp) { return x[1] == 0 ? unknown : x[0] / x[1]; })
          .Case([&](PowOp) { return x[0] == 0 ? unknown : std::pow(x[0], x[1]); })
          .Case([&](FmaOp) { return std::fma(x[0], x[1], x[2]); })
          .Case([&](MinOp) { return std::min(x[0], x[1]); })
          .Case([&](MaxOp) { return std::max(x[0], x[1]); })
          .Case([&](CompareOp op) { return holds(op.getKind(), x[0], x[1]) ? 1.0 : 0.0; })
          .Case([&](SelectOp) { return x[0] != 0 ? x[1] : x[2]; })
          .Default(unknown);
  if (std::isnan(exact))
    return unknown;
  DType dtype = typeOf(op->getResult(0)).getDtype();
  double rounded = castTo(b, exact, dtype);
  // An integer that wraps around, or that a double may not hold, is left to the kernel.
  bool isSafe = !isInteger(dtype) || (rounded == exact && std::abs(exact) < 0x1p53);
  return isSafe ? rounded : unknown;
}

/// Tries every case of the operands' conditions. Bit c of a case is the value of condition c.
std::optional<Choice> combine(prim::Builder &b, Operation *op, ArrayRef<Choice> operands) {
  SmallVector<Value, 3> conditions;
  for (const Choice &operand : operands)
    if (operand.condition && !llvm::is_contained(conditions, operand.condition))
      conditions.push_back(operand.condition);
  SmallVector<double, 8> results;
  for (unsigned bits : llvm::seq(1U << conditions.size())) {
    results.push_back(evaluate(b, op, llvm::map_to_vector(operands, [&](const Choice &operand) {
                                 auto bit =
                                     llvm::find(conditions, operand.condition) - conditions.begin();
                                 return (bits >> bit & 1) != 0 ? operand.onTrue : operand.onFalse;
                               })));
    if (std::isnan(results.back()))
      return std::nullopt;
  }
  if (llvm::all_equal(results))
    return Choice{{}, results[0], results[0]};
  if (conditions.size() == 1)
    return Choice{conditions[0], results[1], results[0]};

  // One case that differs from all others is a conjunction.
  for (auto [bits, result] : llvm::enumerate(results)) {
    double other = results[bits ^ 1];
    if (result == other || llvm::count(results, other) != std::ssize(results) - 1)
      continue;
    Tensor all;
    for (auto [bit, condition] : llvm::enumerate(conditions)) {
      Tensor literal = (bits >> bit & 1) != 0 ? b.use(condition) : ~b.use(condition);
      all = all ? all & literal : literal;
    }
    return Choice{all.value(), result, other};
  }
  return std::nullopt;
}

} // namespace

double castTo(prim::Builder &b, double number, DType dtype) {
  Value constant = b.constant(number, dtype).value();
  double cast = constantOf(constant).value_or(unknown).toDouble();
  constant.getDefiningOp()->erase();
  return cast;
}

std::optional<double> Choices::numberOf(Tensor x) {
  std::optional<Choice> choice = of(x);
  return choice && !choice->condition ? std::optional(choice->onTrue) : std::nullopt;
}

std::optional<Choice> Choices::of(Tensor x, int depth) {
  if (auto found = known.find(x.value()); found != known.end())
    return found->second;
  std::optional<Choice> choice = depth > 0 ? derive(x, depth - 1) : std::nullopt;
  if (!choice && x.dtype() == DType::Bool)
    choice = Choice{x.value(), 1, 0};
  return known[x.value()] = choice;
}

std::optional<Choice> Choices::derive(Tensor x, int depth) {
  if (std::optional<Scalar> constant = constantOf(x.value())) {
    double number = constant->toDouble();
    bool isKnown = constant->isFloat() ? !std::isnan(number) : std::abs(number) < 0x1p53;
    return isKnown ? std::optional(Choice{{}, number, number}) : std::nullopt;
  }
  Operation *op = x.value().getDefiningOp();
  if (!isa_and_nonnull<View, Elementwise>(op))
    return std::nullopt;
  prim::Builder &b = x.builder();
  SmallVector<Choice, 3> operands;
  for (Value operand : op->getOperands()) {
    std::optional<Choice> choice = of(b.use(operand), depth);
    if (!choice)
      return std::nullopt;
    operands.push_back(*choice);
  }
  if (isa<Elementwise>(op))
    return combine(b, op, operands);
  Choice viewed = operands.front();
  if (viewed.condition == op->getOperand(0))
    viewed.condition = x.value();
  else if (viewed.condition)
    viewed.condition = applyView(op, b.use(viewed.condition)).value();
  return viewed;
}

std::optional<Scaling> asScaling(Choices &choices, Tensor x) {
  Operation *op = x.value().getDefiningOp();
  if (!isa_and_nonnull<MulOp, DivOp>(op) || !isFloat(x.dtype()))
    return std::nullopt;
  for (unsigned side : {1, 0}) {
    std::optional<double> number = choices.numberOf(x.builder().use(op->getOperand(side)));
    if (number && *number > 0 && std::isfinite(*number) && (side == 1 || isa<MulOp>(op)))
      return Scaling{op->getOperand(1 - side), isa<MulOp>(op) ? *number : 1 / *number};
  }
  return std::nullopt;
}

ScaledTensor narrowOperand(Choices &choices, Tensor x, bool mayScale) {
  constexpr int mostSteps = 32;
  prim::Builder &b = x.builder();
  ScaledTensor found;
  SmallVector<Operation *> views;
  size_t viewsAboveFound = 0;
  double scale = 1;
  for (int step = 0; step < mostSteps && isFloat(x.dtype()) && !isFloat8(x.dtype()); ++step) {
    if (byteWidth(x.dtype()) == 2) {
      if (found.tensor && found.tensor.dtype() != x.dtype())
        break;
      if (!found.tensor || scale != found.scale) {
        found = {x, scale};
        viewsAboveFound = views.size();
      }
    }
    Operation *op = x.value().getDefiningOp();
    if (std::optional<Scaling> scaling = mayScale ? asScaling(choices, x) : std::nullopt) {
      scale *= scaling->factor;
      x = b.use(scaling->operand);
      continue;
    }
    if (!isa_and_nonnull<View, ConvertOp>(op))
      break;
    if (isa<View>(op))
      views.push_back(op);
    x = b.use(op->getOperand(0));
  }
  for (Operation *view : llvm::reverse(ArrayRef(views).take_front(viewsAboveFound)))
    found.tensor = applyView(view, found.tensor);
  return found;
}

} // namespace tcc
