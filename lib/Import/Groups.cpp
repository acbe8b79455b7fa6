#include "Groups.h"

#include "aten/Aten.h"
#include "prim/Locations.h"

using namespace mlir;

namespace tcc::importer {

void requireOneGroup(ModuleOp module) {
  StringAttr first;
  module.walk([&](aten::CallOp call) {
    if (!call.getTarget().starts_with("_c10d_functional"))
      return;
    for (auto [name, value] : llvm::zip_equal(call.getNames(), call.getValues())) {
      auto group = dyn_cast<StringAttr>(value);
      if (!group || cast<StringAttr>(name) != "group_name")
        continue;
      if (first && group != first)
        throw ErrorAt(call.getLoc(),
                      concatenate("this collective is in process group '", group.str(),
                                  "' and an earlier one in '", first.str(),
                                  "', but a compiled model has only one group"));
      first = group;
    }
  });
}

} // namespace tcc::importer
