#include "Combine.h"

using namespace mlir;
using tcc::kernel::Combiner;

namespace tcc::emit {

Value combine(ImplicitLocOpBuilder &b, Combiner combiner, Value x, Value y) {
  using Kind = arith::AtomicRMWKind;
  static constexpr std::array floats = {Kind::addf,     Kind::mulf,     Kind::maximumf,
                                        Kind::minimumf, Kind::maximumf, Kind::minimumf};
  static constexpr std::array integers = {Kind::addi, Kind::muli, Kind::maxs,
                                          Kind::mins, Kind::maxu, Kind::minu};
  Kind kind = (isa<FloatType>(getElementTypeOrSelf(x)) ? floats : integers)
                  .at(static_cast<size_t>(combiner));
  return arith::getReductionOp(kind, b, b.getLoc(), x, y);
}

Value combinePairwise(ImplicitLocOpBuilder &b, Combiner combiner, Values values) {
  for (size_t count = values.size() / 2; count > 0; count /= 2)
    for (size_t pair = 0; pair < count; ++pair)
      values[pair] = combine(b, combiner, values[2 * pair], values[2 * pair + 1]);
  return values.front();
}

Value identityOf(ImplicitLocOpBuilder &b, Combiner combiner, Type type) {
  auto which = static_cast<size_t>(combiner);
  if (isa<FloatType>(type)) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    constexpr std::array floats = {0.0, 1.0, -infinity, infinity, -infinity, infinity};
    return arith::ConstantOp::create(b, b.getFloatAttr(type, floats.at(which)));
  }
  unsigned width = type.getIntOrFloatBitWidth();
  std::array integers = {APInt::getZero(width),           APInt(width, 1),
                         APInt::getSignedMinValue(width), APInt::getSignedMaxValue(width),
                         APInt::getZero(width),           APInt::getMaxValue(width)};
  return arith::ConstantOp::create(b, b.getIntegerAttr(type, integers.at(which)));
}

} // namespace tcc::emit
