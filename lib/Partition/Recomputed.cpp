#include "Recomputed.h"

#include "prim/Attributes.h"
#include "prim/Locations.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace tcc {

void recordRecomputed(ModuleOp program, ArrayRef<Operation *> ops) {
  struct Line {
    llvm::SetVector<StringRef> ops;
    int64_t bytes = 0;
    bool isCostly = false;
  };
  llvm::MapVector<StringAttr, Line> lines;
  Builder b(program);
  for (Operation *op : ops) {
    if (isa<prim::View>(op) || op->getNumOperands() == 0)
      continue;
    auto where = sourceLines(op->getLoc());
    Line &line = lines[b.getStringAttr(
        where.empty() ? "" : concatenate(where[0].getFilename().str(), ":", where[0].getLine()))];
    line.ops.insert(op->getName().stripDialect());
    for (Value result : op->getResults())
      line.bytes += result.use_empty() ? 0 : prim::typeOf(result).getNumBytes().hint();
    line.isCostly |= isa<prim::Call, prim::ReduceOp>(op);
  }
  SmallVector<prim::RecomputedAttr> entries;
  for (auto &[source, line] : lines)
    entries.push_back(prim::RecomputedAttr::get(b.getContext(), source,
                                                b.getStringAttr(llvm::join(line.ops, ", ")),
                                                line.bytes, line.isCostly));
  if (!entries.empty())
    prim::recomputedAttribute.set(program, entries);
}

} // namespace tcc
