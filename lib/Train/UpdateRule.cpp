// Like PyTorch's fused optimizers, a rule computes in at least f32 and rounds each result once.
#include "UpdateRule.h"

#include "tcc/Train/Names.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"

using namespace mlir;

namespace tcc::train {
namespace {

class Rule {
public:
  Rule(ImplicitLocOpBuilder &b, CoefficientReader read, const Element &before)
      : b(b), read(read), before(before), after(before),
        zero(arith::ConstantOp::create(
            b, b.getZeroAttr((before.gradient ? before.gradient : before.accumulator).getType()))) {
  }

  Element apply(Type stored, bool decays) {
    Value gradient = before.gradient;
    if (!gradient)
      return {.accumulator = when(Clears, zero, before.accumulator)};
    if (before.accumulator)
      gradient = fma(read(Kept), before.accumulator, times(read(Added), gradient));
    if (!before.parameter) {
      after.accumulator = when(Applies, gradient, before.accumulator);
      return after;
    }
    if (before.accumulator)
      after.accumulator = when(Clears, zero, before.accumulator);

    gradient = times(read(GradientScale), gradient);
    Value weight = before.master ? currentMaster(stored) : before.parameter;
    weight = before.firstMoment ? adamW(weight, gradient, decays) : sgd(weight, gradient, decays);
    after.parameter = when(Applies, weight, before.parameter);
    if (before.master)
      after.master = when(Applies, weight, before.master);
    return after;
  }

private:
  Value times(Value x, Value y) { return arith::MulFOp::create(b, x, y); }
  Value fma(Value x, Value y, Value z) { return math::FmaOp::create(b, x, y, z); }
  Value when(Coefficient flag, Value then, Value otherwise) {
    Value isSet = arith::CmpFOp::create(b, arith::CmpFPredicate::UNE, read(flag), zero);
    return arith::SelectOp::create(b, isSet, then, otherwise);
  }
  Value descend(Value weight, Value direction) {
    return fma(arith::NegFOp::create(b, read(StepSize)), direction, weight);
  }

  /// A master weight that does not round to the parameter is stale: the weights were loaded since.
  Value currentMaster(Type stored) {
    Value rounded = convertFloat(b, convertFloat(b, before.master, stored), zero.getType());
    Value agrees = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, rounded, before.parameter);
    return arith::SelectOp::create(b, agrees, before.master, before.parameter);
  }

  Value adamW(Value weight, Value gradient, bool decays) {
    Value first = fma(read(FirstRate), arith::SubFOp::create(b, gradient, before.firstMoment),
                      before.firstMoment);
    Value second = fma(times(read(SecondRate), gradient), gradient,
                       times(read(SecondDecay), before.secondMoment));
    after.firstMoment = when(Applies, first, before.firstMoment);
    after.secondMoment = when(Applies, second, before.secondMoment);
    Value spread = fma(math::SqrtOp::create(b, second), read(SecondCorrection), read(Epsilon));
    return descend(decays ? times(read(Decay), weight) : weight,
                   arith::DivFOp::create(b, first, spread));
  }

  Value sgd(Value weight, Value gradient, bool decays) {
    if (decays)
      gradient = fma(read(Decay), weight, gradient);
    if (!before.velocity)
      return descend(weight, gradient);
    Value speed = fma(read(Momentum), before.velocity, gradient);
    after.velocity = when(Applies, speed, before.velocity);
    return descend(weight, fma(read(VelocityShare), speed, times(read(GradientShare), gradient)));
  }

  ImplicitLocOpBuilder &b;
  CoefficientReader read;
  Element before, after;
  Value zero;
};

} // namespace

Value convertFloat(ImplicitLocOpBuilder &b, Value value, Type type) {
  return convertScalarToDtype(b, b.getLoc(), value, type, /*isUnsignedCast=*/false);
}

Element applyUpdate(ImplicitLocOpBuilder &b, const Element &before, CoefficientReader read,
                    Type stored, bool decays) {
  return Rule(b, read, before).apply(stored, decays);
}

} // namespace tcc::train
