#include "prim/Regions.h"

#include "prim/Rules.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace tcc::prim {

SmallVector<Value> isolate(ArrayRef<Block *> blocks, ValueRange given) {
  llvm::SetVector<Value> captured;
  for (Block *block : blocks)
    for (Operation &op : *block)
      for (Value operand : op.getOperands())
        if (operand.getParentBlock() != block && !constantOf(operand) &&
            !llvm::is_contained(given, operand))
          captured.insert(operand);
  SmallVector<Value> passed(given);
  llvm::append_range(passed, captured);

  for (Block *block : blocks) {
    DenseMap<Value, Value> inside;
    for (auto [index, value] : llvm::enumerate(passed))
      inside.try_emplace(value, block->insertArgument(index, value.getType(), value.getLoc()));
    for (Operation &op : *block) {
      for (OpOperand &operand : op.getOpOperands()) {
        if (operand.get().getParentBlock() == block)
          continue;
        Value &own = inside[operand.get()];
        if (!own)
          own = OpBuilder(&op).clone(*operand.get().getDefiningOp())->getResult(0);
        operand.set(own);
      }
    }
  }
  return SmallVector<Value>(captured.getArrayRef());
}

SmallVector<Value> cloneBody(OpBuilder &b, Region &region, ValueRange arguments) {
  IRMapping mapping;
  mapping.map(region.getArguments(), arguments);
  for (Operation &op : region.front().without_terminator())
    b.clone(op, mapping);
  return llvm::map_to_vector(region.front().getTerminator()->getOperands(),
                             [&](Value value) { return mapping.lookup(value); });
}

static std::string listTypes(TypeRange types) {
  auto names =
      llvm::map_range(types, [](Type type) { return concatenate(cast<TensorType>(type)); });
  return "(" + llvm::join(llvm::to_vector(names), ", ") + ")";
}

void requireRegion(Region &region, const char *name, TypeRange arguments, TypeRange results,
                   StringRef terminator) {
  Block &block = region.front();
  if (!llvm::equal(block.getArgumentTypes(), arguments))
    fail("the ", name, " region must take ", listTypes(arguments));
  if (block.empty() || block.back().getName().getStringRef() != terminator ||
      !llvm::equal(block.back().getOperandTypes(), results))
    fail("the ", name, " region must end in a ", terminator.str(), " of ", listTypes(results));
  for (Operation &op : block)
    if (!isa_and_nonnull<PrimDialect>(op.getDialect()))
      fail("the ", name, " region holds ", op.getName().getStringRef().str(),
           ", which is not a primitive");
}

} // namespace tcc::prim
