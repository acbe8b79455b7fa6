#include "Philox.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace tcc::emit {

static Value word(ImplicitLocOpBuilder &b, uint32_t bits) {
  return arith::ConstantOp::create(b, b.getI32IntegerAttr(static_cast<int32_t>(bits)));
}

PhiloxWords philox(ImplicitLocOpBuilder &b, Value key, Value counterLow, Value counterHigh) {
  auto low = [&](Value wide) -> Value { return arith::TruncIOp::create(b, b.getI32Type(), wide); };
  auto high = [&](Value wide) {
    return low(arith::ShRUIOp::create(b, wide, arith::ConstantIntOp::create(b, 32, 64)));
  };
  auto mix = [&](Value x, Value y, Value z) -> Value {
    return arith::XOrIOp::create(b, arith::XOrIOp::create(b, x, y), z);
  };
  PhiloxWords state = {low(counterLow), high(counterLow), low(counterHigh), high(counterHigh)};
  Value keyLow = low(key);
  Value keyHigh = high(key);
  for (int round = 0; round < 10; ++round) {
    auto first = arith::MulUIExtendedOp::create(b, state[0], word(b, 0xD2511F53));
    auto second = arith::MulUIExtendedOp::create(b, state[2], word(b, 0xCD9E8D57));
    state = {mix(second.getHigh(), state[1], keyLow), second.getLow(),
             mix(first.getHigh(), state[3], keyHigh), first.getLow()};
    keyLow = arith::AddIOp::create(b, keyLow, word(b, 0x9E3779B9));
    keyHigh = arith::AddIOp::create(b, keyHigh, word(b, 0xBB67AE85));
  }
  return state;
}

Value toUniform(ImplicitLocOpBuilder &b, Value bits) {
  Value top =
      arith::UIToFPOp::create(b, b.getF32Type(), arith::ShRUIOp::create(b, bits, word(b, 8)));
  return arith::MulFOp::create(b, top, arith::ConstantOp::create(b, b.getF32FloatAttr(0x1p-24F)));
}

} // namespace tcc::emit
