#include "Philox.h"

#include "Lanes.h"

using namespace mlir;

namespace tcc::emit {

PhiloxWords philox(ImplicitLocOpBuilder &b, Value key, Value counterLow, Value counterHigh) {
  auto low = [&](Value wide) { return Lanes(b, wide).to<arith::TruncIOp>(b.getI32Type()); };
  auto high = [&](Value wide) { return low(Lanes(b, wide) >> 32); };
  std::array state = {low(counterLow), high(counterLow), low(counterHigh), high(counterHigh)};
  Lanes keyLow = low(key), keyHigh = high(key);
  for (int round = 0; round < 10; ++round) {
    auto first = arith::MulUIExtendedOp::create(b, state[0], state[0].like(0xD2511F53));
    auto second = arith::MulUIExtendedOp::create(b, state[2], state[2].like(0xCD9E8D57));
    state = {Lanes(b, second.getHigh()) ^ state[1] ^ keyLow, Lanes(b, second.getLow()),
             Lanes(b, first.getHigh()) ^ state[3] ^ keyHigh, Lanes(b, first.getLow())};
    keyLow = keyLow + 0x9E3779B9;
    keyHigh = keyHigh + 0xBB67AE85;
  }
  return {state[0], state[1], state[2], state[3]};
}

Value toUniform(ImplicitLocOpBuilder &b, Value word) {
  return (Lanes(b, word) >> 8).to<arith::UIToFPOp>(b.getF32Type()) * 0x1p-24;
}

} // namespace tcc::emit
