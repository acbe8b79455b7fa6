#include "Float8.h"

#include "Emit/NarrowFloat.h"
#include "tcc/Support/DType.h"
#include "tcc/Support/Error.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/FunctionCallUtils.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace tcc {
namespace {

using emit::Lanes;

/// Converts between f32 and one float8 type.
class Codec {
public:
  explicit Codec(Operation *op, Type type) : b(op->getLoc(), op), type(type), format(type) {}

  Value decode(Value narrow) {
    return format.decode(
        Lanes(b, narrow).to<arith::BitcastOp>(b.getI8Type()).to<arith::ExtUIOp>(b.getI32Type()));
  }

  /// `wide` is an f32 or a vector of two.
  Value encode(Value wide, Operation *module, const std::set<Arch> &archs) {
    bool allHaveInstruction = archs.begin()->hasFloat8();
    auto pair = dyn_cast<VectorType>(wide.getType());
    SmallVector<Value, 2> lanes = {wide};
    if (pair)
      lanes = {vector::ExtractOp::create(b, wide, 0), vector::ExtractOp::create(b, wide, 1)};
    Value both = archs.rbegin()->hasFloat8() ? roundBoth(lanes.front(), lanes.back()) : Value();
    for (auto [index, lane] : llvm::enumerate(lanes)) {
      Lanes x(b, lane);
      Lanes byte =
          both ? Lanes(b, both) >> (8 * static_cast<int>(index)) : format.roundMagnitude(x);
      if (both && !allHaveInstruction) {
        Lanes computed = format.roundMagnitude(x);
        byte = select(Lanes(b, hasInstruction(module)), byte, computed);
      }
      lane = format.finish(x, byte).to<arith::TruncIOp>(b.getI8Type()).to<arith::BitcastOp>(type);
    }
    return pair ? vector::FromElementsOp::create(b, pair.clone(type), lanes) : lanes.front();
  }

private:
  Value hasInstruction(Operation *module) {
    auto callee = LLVM::lookupOrCreateFn(b, module, hasFloat8Function, {}, b.getI1Type());
    return LLVM::CallOp::create(b, *callee, ValueRange()).getResult();
  }

  Value roundBoth(Value low, Value high) {
    StringRef name =
        isa<Float8E5M2Type>(type) ? "llvm.nvvm.ff.to.e5m2x2.rn" : "llvm.nvvm.ff.to.e4m3x2.rn";
    auto call = LLVM::CallIntrinsicOp::create(b, b.getI16Type(), b.getStringAttr(name),
                                              ValueRange{high, low});
    return arith::ExtUIOp::create(b, b.getI32Type(), call.getResult(0));
  }

  ImplicitLocOpBuilder b;
  Type type;
  emit::NarrowFloat format;
};

} // namespace

void lowerFloat8(Operation *module, const std::set<Arch> &archs) {
  module->walk([&](Operation *op) {
    if (!isa<arith::ExtFOp, arith::TruncFOp>(op))
      return;
    bool widens = isa<arith::ExtFOp>(op);
    Value input = op->getOperand(0), result = op->getResult(0);
    Type narrow = getElementTypeOrSelf(widens ? input : result);
    if (narrow.getIntOrFloatBitWidth() != 8)
      return;
    require(getElementTypeOrSelf(widens ? result : input).isF32(),
            "a kernel converts float8 only to and from f32");
    Codec codec(op, narrow);
    result.replaceAllUsesWith(widens ? codec.decode(input) : codec.encode(input, module, archs));
    op->erase();
  });
}

} // namespace tcc
