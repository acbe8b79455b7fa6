#include "tcc/Fusion/KernelTable.h"

#include "tcc/Support/Error.h"

using namespace mlir;

namespace tcc::fusion {

static constexpr auto ignoreLocations = OperationEquivalence::IgnoreLocations;

size_t hashOf(kernel::FuncOp kernel) {
  llvm::hash_code hash = 0;
  kernel.getRegion().walk([&](Operation *op) {
    hash = llvm::hash_combine(hash, OperationEquivalence::computeHash(
                                        op, OperationEquivalence::ignoreHashValue,
                                        OperationEquivalence::ignoreHashValue, ignoreLocations));
  });
  return hash;
}

bool areEqual(kernel::FuncOp a, kernel::FuncOp b) {
  return a.getNumInputs() == b.getNumInputs() && a.getBytes() == b.getBytes() &&
         a.getPartialAttr() == b.getPartialAttr() &&
         a.getOverwritesAttr() == b.getOverwritesAttr() &&
         OperationEquivalence::isRegionEquivalentTo(&a.getRegion(), &b.getRegion(),
                                                    ignoreLocations);
}

KernelTable::KernelTable(ModuleOp program) : program(program) {
  for (auto kernel : program.getOps<kernel::FuncOp>()) {
    size_t number = 0;
    llvm::to_integer(kernel.getSymName().rsplit('_').second, number);
    earlier = std::max(earlier, number) + 1;
  }
}

FlatSymbolRefAttr KernelTable::add(OwningOpRef<kernel::FuncOp> kernel) {
  size_t hash = hashOf(*kernel);
  for (auto &[key, known] : llvm::make_range(byHash.equal_range(hash)))
    if (areEqual(known, *kernel))
      return FlatSymbolRefAttr::get(known);

  kernel::FuncOp added = kernel.release();
  added.setSymName(concatenate(added.getKindName().str(), "_", earlier + byHash.size()));
  program.push_back(added);
  byHash.emplace(hash, added);
  return FlatSymbolRefAttr::get(added);
}

} // namespace tcc::fusion
