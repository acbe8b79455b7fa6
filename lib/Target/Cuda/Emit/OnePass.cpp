#include "OnePass.h"

#include <numbers>

using namespace mlir;
using tcc::kernel::Combiner;

namespace tcc::emit {
namespace {

/// An `exp_sum` keeps two totals: the largest value so far, and the sum of exp(value - largest).
class ExpSum : public OnePass {
public:
  ExpSum(ImplicitLocOpBuilder &b, Type type) : b(b), type(type) {}

  /// The largest starts finite, so that terms of -inf give zero and not NaN.
  Values start() override {
    APFloat least = APFloat::getLargest(cast<FloatType>(type).getFloatSemantics(), true);
    return {arith::ConstantOp::create(b, b.getFloatAttr(type, least)),
            identityOf(b, Combiner::Sum, type)};
  }

  Values add(ArrayRef<Value> totals, Values terms) override {
    Value largest = combine(b, Combiner::Max, totals[0], combinePairwise(b, Combiner::Max, terms));
    for (Value &term : terms)
      term = exponential(term, largest);
    return {largest, math::FmaOp::create(b, totals[1], exponential(totals[0], largest),
                                         combinePairwise(b, Combiner::Sum, terms))};
  }

  Partial proposal(ArrayRef<Value> totals, int64_t) override { return {Combiner::Max, totals[0]}; }

  Value share(ArrayRef<Value> totals, int64_t, Value largest) override {
    return arith::MulFOp::create(b, totals[1], exponential(totals[0], largest));
  }

  /// Only a row of nothing but -inf sums to zero, and there x - max(x) is NaN.
  Value finish(Value sum) override {
    Value isZero = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, sum,
                                         identityOf(b, Combiner::Sum, sum.getType()));
    FloatAttr nan = b.getFloatAttr(sum.getType(), std::numeric_limits<double>::quiet_NaN());
    return arith::SelectOp::create(b, isZero, arith::ConstantOp::create(b, nan), sum);
  }

private:
  /// A third of the instructions of `exp`. Rounding the exponent costs a term about an ulp for each
  /// unit that it lies below the largest, by when it hardly counts.
  Value exponential(Value x, Value shift) {
    Value scale = arith::ConstantOp::create(b, b.getFloatAttr(x.getType(), std::numbers::log2e));
    return math::Exp2Op::create(
        b, arith::MulFOp::create(b, arith::SubFOp::create(b, x, shift), scale));
  }

  ImplicitLocOpBuilder &b;
  Type type;
};

/// Welford's method, with Chan's rule for several terms at once. The totals are the count, and then
/// for each result the mean so far and the sum of squared deviations from it.
class SquaredDeviation : public OnePass {
public:
  SquaredDeviation(Thread &thread, Type type, int64_t results, Expr length)
      : thread(thread), b(thread.b), type(type), results(results), length(std::move(length)) {}

  Values start() override {
    Values totals(1 + 2 * results, constant(0));
    totals[0] = thread.value(0, b.getI32Type());
    return totals;
  }

  Values add(ArrayRef<Value> totals, Values terms) override {
    int64_t each = std::ssize(terms) / results;
    Values next = {arith::AddIOp::create(b, totals[0], thread.value(each, b.getI32Type()))};
    Value weight = arith::DivFOp::create(b, constant(static_cast<double>(each)), real(next[0]));
    Value spread = times(real(totals[0]), weight);
    for (int64_t result : llvm::seq(results)) {
      ArrayRef<Value> own = ArrayRef(terms).slice(result * each, each);
      Value ownMean = times(combinePairwise(b, Combiner::Sum, Values(own)),
                            constant(1 / static_cast<double>(each)));
      Value squares =
          withSquare(squaresOf(totals, result), minus(ownMean, meanOf(totals, result)), spread);
      for (Value term : own.take_front(each > 1 ? each : 0))
        squares = math::FmaOp::create(b, minus(term, ownMean), minus(term, ownMean), squares);
      next.append({math::FmaOp::create(b, minus(ownMean, meanOf(totals, result)), weight,
                                       meanOf(totals, result)),
                   squares});
    }
    return next;
  }

  Partial proposal(ArrayRef<Value> totals, int64_t result) override {
    Value weight = arith::DivFOp::create(b, real(totals[0]), real(thread.value(max(length, 1))));
    return {Combiner::Sum, times(meanOf(totals, result), weight)};
  }

  Value share(ArrayRef<Value> totals, int64_t result, Value mean) override {
    return withSquare(squaresOf(totals, result), minus(meanOf(totals, result), mean),
                      real(totals[0]));
  }

private:
  static Value meanOf(ArrayRef<Value> totals, int64_t result) { return totals[1 + 2 * result]; }
  static Value squaresOf(ArrayRef<Value> totals, int64_t result) { return totals[2 + 2 * result]; }

  Value constant(double number) {
    return arith::ConstantOp::create(b, b.getFloatAttr(type, number));
  }
  Value real(Value count) { return arith::UIToFPOp::create(b, type, count); }
  Value minus(Value x, Value y) { return arith::SubFOp::create(b, x, y); }
  Value times(Value x, Value y) { return arith::MulFOp::create(b, x, y); }
  /// The weight comes first, so that with none a square cannot overflow.
  Value withSquare(Value sum, Value x, Value weight) {
    return math::FmaOp::create(b, times(x, weight), x, sum);
  }

  Thread &thread;
  ImplicitLocOpBuilder &b;
  Type type;
  int64_t results;
  Expr length;
};

} // namespace

std::unique_ptr<OnePass> OnePass::of(Thread &thread, kernel::ReduceOp reduction, int64_t results,
                                     const Expr &length) {
  if (reduction.getCombiner() == Combiner::ExpSum)
    return std::make_unique<ExpSum>(thread.b, reduction.getType());
  if (reduction.getCombiner() == Combiner::SquaredDeviation)
    return std::make_unique<SquaredDeviation>(thread, reduction.getType(), results, length);
  return nullptr;
}

} // namespace tcc::emit
