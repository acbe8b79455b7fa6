#include "tcc/Fusion/KernelWriter.h"

#include "kernel/InPlace.h"
#include "prim/Rewrite.h"

using namespace mlir;

namespace tcc::fusion {

KernelWriter::KernelWriter(MLIRContext *context, ArrayRef<Value> outputs)
    : b(UnknownLoc::get(context), context), kernel(kernel::FuncOp::create(b, 0, Expr(0))) {
  b.createBlock(&kernel->getRegion());
  for (Value output : outputs)
    buffers[output] = addBuffer(output, kernel->getBody()->getNumArguments());
}

BlockArgument KernelWriter::addBuffer(Value tensor, unsigned position) {
  Type element = prim::scalarType(b.getContext(), prim::typeOf(tensor).getDtype());
  return kernel->getBody()->insertArgument(
      position, kernel::BufferType::get(b.getContext(), element), b.getLoc());
}

BlockArgument KernelWriter::addInput(Value stored) {
  read.push_back(stored);
  kernel->setNumInputs(std::ssize(read));
  return addBuffer(stored, read.size() - 1);
}

Value KernelWriter::bufferFor(Value stored) {
  BlockArgument &buffer = buffers[stored];
  if (!buffer)
    buffer = addInput(stored);
  return buffer;
}

kernel::SpaceOp KernelWriter::addSpace(kernel::Kind kind, ShapeRef sizes, int64_t vectorWidth,
                                       int64_t threadsPerReduction) {
  auto space = kernel::SpaceOp::create(b, kind, sizes, vectorWidth, threadsPerReduction);
  space.getRegion().emplaceBlock();
  return space;
}

unsigned KernelWriter::numberOfOutput(Value output) const {
  return buffers.at(output).getArgNumber() - read.size();
}

void KernelWriter::tieIfSafe(Value output, Value old) {
  if (BlockArgument input = buffers.lookup(old))
    kernel::tryTie(*kernel, input.getArgNumber(), numberOfOutput(output), /*isPartial=*/false);
}

void KernelWriter::tiePartial(Value output, Value old) {
  BlockArgument input = buffers.lookup(old);
  if (input &&
      kernel::tryTie(*kernel, input.getArgNumber(), numberOfOutput(output), /*isPartial=*/true))
    return;
  input = addInput(old);
  kernel->tie(input.getArgNumber(), numberOfOutput(output), /*isPartial=*/true);
}

OwningOpRef<kernel::FuncOp> KernelWriter::finish(const Expr &bytes) {
  for (auto space : kernel->getOps<kernel::SpaceOp>())
    eraseDeadOps(*space.getBody());
  kernel->setBytes(bytes);
  return std::move(kernel);
}

} // namespace tcc::fusion
