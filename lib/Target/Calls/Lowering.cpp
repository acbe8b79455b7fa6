#include "Lowering.h"

using namespace mlir;

namespace tcc::calls {

FlatSymbolRefAttr addBuiltin(fusion::CallBuilder &b, ValueRange inputs, TypeRange results,
                             const Expr &bytes, WriteBuiltin write) {
  ImplicitLocOpBuilder inside(b.getUnknownLoc(), b.getContext());
  OwningOpRef<kernel::FuncOp> kernel = kernel::FuncOp::create(inside, std::ssize(inputs), bytes);
  Block *body = inside.createBlock(&kernel->getRegion());
  SmallVector<Type> tensors(inputs.getTypes());
  llvm::append_range(tensors, results);
  for (Type tensor : tensors) {
    Type element = prim::scalarType(b.getContext(), cast<prim::TensorType>(tensor).getDtype());
    body->addArgument(kernel::BufferType::get(b.getContext(), element), inside.getLoc());
  }
  write(inside, body->getArguments());
  return b.kernels.add(std::move(kernel));
}

ValueRange launchBuiltin(fusion::CallBuilder &b, Location location, ValueRange inputs,
                         TypeRange results, const Expr &bytes, StringRef note, WriteBuiltin write) {
  return kernel::LaunchOp::create(b, location, results,
                                  addBuiltin(b, inputs, results, bytes, write), inputs,
                                  b.getStrArrayAttr(SmallVector<StringRef>(results.size(), note)))
      .getOutputs();
}

} // namespace tcc::calls
