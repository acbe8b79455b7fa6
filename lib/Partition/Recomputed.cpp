#include "tcc/Partition/Recomputed.h"

#include "prim/Locations.h"
#include "prim/Prim.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace tcc {

static constexpr StringLiteral attributeName = "prim.recomputed";

void recordRecomputed(ModuleOp program, ArrayRef<Operation *> ops) {
  struct Line {
    llvm::SetVector<StringRef> ops;
    int64_t bytes = 0;
    bool isCostly = false;
  };
  llvm::MapVector<Attribute, Line> lines;
  Builder b(program);
  for (Operation *op : ops) {
    if (isa<prim::View>(op) || op->getNumOperands() == 0)
      continue;
    auto where = sourceLines(op->getLoc());
    Line &line = lines[b.getStringAttr(
        where.empty() ? "" : concatenate(where[0].getFilename().str(), ":", where[0].getLine()))];
    line.ops.insert(op->getName().stripDialect());
    for (Value result : op->getResults())
      line.bytes += result.use_empty() ? 0 : prim::typeOf(result).getNumBytes().typical();
    line.isCostly |= isa<prim::Call, prim::ReduceOp>(op);
  }
  SmallVector<Attribute> entries;
  for (auto &[source, line] : lines)
    entries.push_back(
        b.getArrayAttr({source, b.getStringAttr(llvm::join(line.ops, ", ")),
                        b.getI64IntegerAttr(line.bytes), b.getBoolAttr(line.isCostly)}));
  if (!entries.empty())
    program->setAttr(attributeName, b.getArrayAttr(entries));
}

SmallVector<Recomputed, 0> recomputedIn(ModuleOp program) {
  SmallVector<Recomputed, 0> lines;
  auto list = program->getAttrOfType<ArrayAttr>(attributeName);
  for (Attribute entry : list ? list.getValue() : ArrayRef<Attribute>()) {
    auto fields = dyn_cast<ArrayAttr>(entry);
    require(fields && fields.size() == 4 && isa<StringAttr>(fields[0]) &&
                isa<StringAttr>(fields[1]) && isa<IntegerAttr>(fields[2]) &&
                isa<BoolAttr>(fields[3]),
            "each recomputed line must be a source, its ops, a size and a bool");
    lines.push_back({cast<StringAttr>(fields[0]).str(), cast<StringAttr>(fields[1]).str(),
                     cast<IntegerAttr>(fields[2]).getValue().getSExtValue(),
                     cast<BoolAttr>(fields[3]).getValue()});
  }
  return lines;
}

} // namespace tcc
