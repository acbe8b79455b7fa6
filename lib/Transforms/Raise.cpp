// Models spell some composites as chains of small ops. Raised, each rounds once and has the
// composite's gradient, which needs fewer saved values than that of the chain.
#include "prim/Rewrite.h"
#include "tcc/Transforms/Passes.h"

#include <map>
#include <numbers>

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

#define GEN_PASS_DEF_RAISEPASS
#include "tcc/Transforms/Passes.h.inc"

namespace {

Value beforeWidening(Value value) {
  auto conversion = value.getDefiningOp<ConvertOp>();
  bool widens =
      conversion && isFloat(conversion.getInput().getType().getDtype()) && isFree(conversion);
  return widens ? beforeWidening(conversion.getInput()) : value;
}

/// A scalar constant, however it was shaped.
std::optional<double> numberOf(Value value) {
  std::optional<Scalar> constant = constantOf(baseOfFreeOps(value));
  return constant ? std::optional(constant->toDouble()) : std::nullopt;
}

/// The coefficient of each x^i * t^j, by (i, j). Comparing these finds a formula in any spelling.
using Polynomial = std::map<std::pair<int, int>, double>;

/// `value` as a polynomial in `x` and `t`, ignoring roundings to the type of `x`.
std::optional<Polynomial> expand(Value value, Value x, Value t, int depth = 6) {
  value = beforeWidening(value);
  if (value == x || value == t)
    return Polynomial{{{value == x, value == t}, 1}};
  if (std::optional<double> number = numberOf(value))
    return Polynomial{{{0, 0}, *number}};
  Operation *op = value.getDefiningOp();
  if (isa_and_nonnull<ConvertOp>(op) && value.getType() == x.getType())
    return expand(op->getOperand(0), x, t, depth);
  if (!isa_and_nonnull<AddOp, MulOp>(op) || depth == 0)
    return std::nullopt;
  auto lhs = expand(op->getOperand(0), x, t, depth - 1);
  auto rhs = lhs ? expand(op->getOperand(1), x, t, depth - 1) : std::nullopt;
  if (!lhs || !rhs)
    return std::nullopt;
  Polynomial result = isa<AddOp>(op) ? *lhs : Polynomial();
  for (auto [powers, coefficient] : *rhs) {
    if (isa<AddOp>(op))
      result[powers] += coefficient;
    else
      for (auto [own, factor] : *lhs)
        result[{own.first + powers.first, own.second + powers.second}] += factor * coefficient;
  }
  return result;
}

/// Constants may differ in their last f32 digit, but must be exact in f64.
bool spells(Value value, Value x, Value t, const Polynomial &formula) {
  double tolerance = typeOf(x).getDtype() == DType::F64 ? 1e-15 : 2e-7;
  std::optional<Polynomial> found = expand(value, x, t);
  return found && llvm::equal(*found, formula, [&](const auto &a, const auto &b) {
           return a.first == b.first && std::abs(a.second - b.second) <= tolerance * b.second;
         });
}

/// The values that `value` is a sum or product of, down to `depth` such ops.
void collectParts(Value value, int depth, SmallVectorImpl<Value> &parts) {
  value = beforeWidening(value);
  parts.push_back(value);
  Operation *op = value.getDefiningOp();
  if (isa_and_nonnull<ConvertOp>(op))
    collectParts(op->getOperand(0), depth, parts);
  else if (isa_and_nonnull<AddOp, MulOp>(op) && depth > 0)
    for (Value operand : op->getOperands())
      collectParts(operand, depth - 1, parts);
}

/// x * (1 + tanh(k * (x + c * x^3))) / 2, or x * (1 + erf(x / sqrt(2))) / 2.
Tensor raiseGelu(prim::Builder &b, MulOp op) {
  constexpr double k = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  SmallVector<Value, 16> parts;
  collectParts(op, 3, parts);
  for (Value step : parts) {
    if (!isa_and_nonnull<TanhOp, ErfOp>(step.getDefiningOp()))
      continue;
    bool approximate = isa<TanhOp>(step.getDefiningOp());
    Polynomial argument = approximate ? Polynomial{{{1, 0}, k}, {{3, 0}, 0.044715 * k}}
                                      : Polynomial{{{1, 0}, std::numbers::sqrt2 / 2}};
    for (Value x : parts)
      if (op.getType() == typeOf(x).with(computeType(typeOf(x).getDtype())) &&
          spells(op, x, step, {{{1, 0}, 0.5}, {{1, 1}, 0.5}}) &&
          spells(step.getDefiningOp()->getOperand(0), x, {}, argument))
        return gelu(widen(b.use(x)), approximate);
  }
  return {};
}

/// x * rsqrt(mean(x * x) + epsilon), with no rounding in between.
Tensor raiseRmsNorm(prim::Builder &b, Value x, Value scale) {
  auto repeated = scale.getDefiningOp<BroadcastOp>();
  auto root = repeated ? repeated.getInput().getDefiningOp<RsqrtOp>() : nullptr;
  auto padded = root ? root.getInput().getDefiningOp<AddOp>() : nullptr;
  auto average = padded ? padded.getLhs().getDefiningOp<DivOp>() : nullptr;
  auto total = average ? average.getLhs().getDefiningOp<ReduceOp>() : nullptr;
  auto square = total ? total.getInput().getDefiningOp<MulOp>() : nullptr;
  if (!square || total.getKind() != Reduction::Sum || square.getType() != x.getType())
    return {};
  Expr count = 1;
  for (int64_t axis : total.getAxes())
    count = count * typeOf(x).getSizes()[axis];
  std::optional<double> epsilon = numberOf(padded.getRhs());
  auto isX = [&](Value factor) { return beforeWidening(factor) == beforeWidening(x); };
  if (!epsilon || !llvm::all_of(square->getOperands(), isX) || !count.isConstant() ||
      numberOf(average.getRhs()) != static_cast<double>(count.constantTerm()))
    return {};
  return normalize(b.use(x), total.getAxes(), *epsilon, /*centered=*/false);
}

/// A matmul plus a vector along its rows, both of `dtype`, becomes a matmul with a bias.
Tensor raiseBias(prim::Builder &b, Value sum, Value addend, DType dtype) {
  Value term = sum;
  while (term.hasOneUse() && isa_and_nonnull<ReshapeOp, ConvertOp>(term.getDefiningOp()) &&
         isFree(term.getDefiningOp()))
    term = term.getDefiningOp()->getOperand(0);
  auto producer = term.getDefiningOp<MatmulOp>();
  auto repeated = addend.getDefiningOp<BroadcastOp>();
  if (!producer || !producer->hasOneUse() || !producer.isLinear() || producer.getBias() ||
      !repeated)
    return {};
  Value bias = repeated.getInput();
  while (auto reshaped = bias.getDefiningOp<ReshapeOp>())
    bias = reshaped.getInput();
  bias = beforeWidening(bias);
  Expr columns = producer.getType().getSizes().back();
  if (producer.getType().getDtype() != dtype || typeOf(bias).getDtype() != dtype ||
      typeOf(sum).getSizes().back() != columns || typeOf(bias).getNumElements() != columns ||
      repeated.getInput().getType().getSizes().back() != columns)
    return {};
  return reshape(matmul(b.use(producer.getLhs()), b.use(producer.getRhs()),
                        reshape(b.use(bias), columns), dtype),
                 typeOf(sum).getSizes());
}

/// The operand of `value`'s op if that is an `Op`, and else null.
template <typename Op> Value operandOf(Value value) {
  Op op = value ? value.getDefiningOp<Op>() : nullptr;
  return op ? op->getOperand(0) : Value();
}

/// where(!any(!(x == -inf)), 0, softmax(x)), which is how run_decompositions() spells attention's
/// softmax. As a chain, its gradient multiplies by the NaN of the rows that the `where` hides.
Tensor raiseSafeSoftmax(prim::Builder &b, SelectOp op) {
  auto plain = op->getOperand(2).getDefiningOp<SoftmaxOp>();
  Value isKept = operandOf<NotOp>(operandOf<BroadcastOp>(op->getOperand(0)));
  auto any = isKept ? isKept.getDefiningOp<ReduceOp>() : nullptr;
  Value isMasked = any ? operandOf<NotOp>(any.getInput()) : Value();
  auto test = isMasked ? isMasked.getDefiningOp<CompareOp>() : nullptr;
  if (!plain || !test || numberOf(op->getOperand(1)) != 0.0 || any.getKind() != Reduction::Max ||
      any.getAxes().size() != 1 || any.getAxes().front() != static_cast<int64_t>(plain.getAxis()) ||
      test.getKind() != Comparison::Eq ||
      beforeWidening(test.getLhs()) != beforeWidening(plain.getInput()) ||
      numberOf(test.getRhs()) != -std::numeric_limits<double>::infinity())
    return {};
  return softmax(b.use(plain.getInput()), any.getAxes().front(), op.getType().getDtype(),
                 /*safe=*/true);
}

Tensor raiseOp(prim::Builder &b, Operation *op) {
  DType dtype = typeOf(op->getResult(0)).getDtype();
  if (!isFloat(dtype))
    return {};
  if (auto choice = dyn_cast<SelectOp>(op))
    return raiseSafeSoftmax(b, choice);
  // The sum is matched at its final rounding, which the library then does.
  Operation *pair = isa<ConvertOp>(op) ? op->getOperand(0).getDefiningOp<AddOp>() : op;
  if (!isa_and_nonnull<AddOp, MulOp>(pair) || (pair != op && !pair->hasOneUse()) ||
      (isa<MulOp>(pair) && dtype != computeType(dtype)))
    return {};
  for (unsigned first : {0, 1}) {
    Value one = pair->getOperand(first);
    Value other = pair->getOperand(1 - first);
    if (Tensor raised =
            isa<AddOp>(pair) ? raiseBias(b, one, other, dtype) : raiseRmsNorm(b, one, other))
      return raised;
  }
  return isa<MulOp>(op) ? raiseGelu(b, cast<MulOp>(op)) : Tensor();
}

} // namespace

struct Raise : impl::RaisePassBase<Raise> {
  void run(ModuleOp program) override {
    if (!hasReached(program, Stage::Decomposed))
      rewriteEachOp(program, raiseOp);
  }
};

} // namespace tcc
