// Elementwise ops that reach below arithmetic: special functions, and the bits of a float.
#include "prim/Elementwise.h"

using namespace mlir;

namespace tcc::prim {

Tensor special(SpecialFunction function, ArrayRef<Operand> operands) {
  auto x = unify(operands);
  auto values = llvm::map_to_vector(x, [](Tensor operand) { return operand.value(); });
  return x[0].builder().make<SpecialOp>(x[0].type(), function, values);
}
Value SpecialOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return ScalarSpecialOp::create(b, x[0].getType(), getFunction(), x);
}

Tensor bitcast(Tensor x, DType dtype) {
  return x.dtype() == dtype ? x : x.builder().make<BitcastOp>(x.type().with(dtype), x.value());
}
TensorType BitcastOp::typeRule() {
  DType from = getInput().getType().getDtype();
  DType to = getType().getDtype();
  require(byteWidth(from) == byteWidth(to) && from != DType::Bool && to != DType::Bool,
          "cannot read the bits of ", nameOf(from), " as ", nameOf(to),
          "; both must be numbers of one width");
  return getInput().getType().with(to);
}
Value BitcastOp::emitScalar(ScalarBuilder &b, ValueRange x) {
  return arith::BitcastOp::create(b, scalarType(getContext(), getType().getDtype()), x[0]);
}

} // namespace tcc::prim
