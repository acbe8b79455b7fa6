#include "tcc/Fusion/KernelTable.h"

#include "tcc/Support/Error.h"

using namespace mlir;

namespace tcc::fusion {

FlatSymbolRefAttr KernelTable::add(OwningOpRef<kernel::FuncOp> kernel) {
  constexpr auto ignoreLocations = OperationEquivalence::IgnoreLocations;
  llvm::hash_code hash = 0;
  kernel->getRegion().walk([&](Operation *op) {
    hash = llvm::hash_combine(hash, OperationEquivalence::computeHash(
                                        op, OperationEquivalence::ignoreHashValue,
                                        OperationEquivalence::ignoreHashValue, ignoreLocations));
  });
  for (auto &[key, known] : llvm::make_range(byHash.equal_range(hash)))
    if (known.getNumInputs() == kernel->getNumInputs() && known.getBytes() == kernel->getBytes() &&
        known.getPartialAttr() == kernel->getPartialAttr() &&
        known.getOverwritesAttr() == kernel->getOverwritesAttr() &&
        OperationEquivalence::isRegionEquivalentTo(&known.getRegion(), &kernel->getRegion(),
                                                   ignoreLocations))
      return FlatSymbolRefAttr::get(known);

  kernel::FuncOp added = kernel.release();
  added.setSymName(concatenate(added.getKindName().str(), "_", earlier + byHash.size()));
  program.push_back(added);
  byHash.emplace(hash, added);
  return FlatSymbolRefAttr::get(added);
}

} // namespace tcc::fusion
