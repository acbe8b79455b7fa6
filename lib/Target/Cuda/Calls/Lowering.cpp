#include "Lowering.h"

using namespace mlir;

namespace tcc::calls {

ValueRange launchBuiltin(fusion::CallBuilder &b, Location location, ValueRange inputs,
                         TypeRange results, const Expr &bytes, StringRef note,
                         function_ref<void(ImplicitLocOpBuilder &, ValueRange)> write) {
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
  return kernel::LaunchOp::create(b, location, results, b.kernels.add(std::move(kernel)), inputs,
                                  b.getStrArrayAttr(SmallVector<StringRef>(results.size(), note)))
      .getOutputs();
}

} // namespace tcc::calls
