#include "Foreach.h"

#include "aten/Aten.h"
#include "prim/Locations.h"
#include "tcc/Support/Error.h"

#include "llvm/ADT/StringSwitch.h"

using namespace mlir;

namespace tcc::importer {
namespace {

/// The op that `target` applies to each element, or nothing.
std::optional<std::string> elementOp(StringRef target, const ImportOptions &options) {
  if (!options.isDefined || !target.consume_front("aten::_foreach_"))
    return std::nullopt;
  auto [base, overload] = target.split('.');
  bool isInPlace = base.consume_back("_");
  if (overload.ends_with("out") || (base.starts_with("addc") && overload == "Tensor"))
    return std::nullopt;
  base = llvm::StringSwitch<StringRef>(base)
             .Case("maximum", "clamp_min")
             .Case("minimum", "clamp_max")
             .Case("norm", "linalg_vector_norm")
             .Default(base);
  StringRef kind = overload.starts_with("Scalar") ? "Scalar" : "Tensor";
  std::string name = concatenate("aten::", base.str(), isInPlace ? "_" : "");
  if (overload == "ScalarAndTensor")
    return name + ".Scalar";
  for (const std::string &candidate :
       {name + ".Tensor_" + kind.str(), name + "." + kind.str(), name})
    if (options.isDefined(candidate))
      return candidate;
  return std::nullopt;
}

void expand(aten::CallOp call, StringRef target) {
  auto lists = llvm::filter_to_vector(call.getValues(), llvm::IsaPred<ArrayAttr>);
  auto lengths =
      llvm::map_to_vector(lists, [](Attribute list) { return cast<ArrayAttr>(list).size(); });
  bool isInPlace = target.split('.').first.ends_with("_");
  if (lengths.empty() || !llvm::all_equal(lengths) ||
      call.getNumResults() != (isInPlace ? 0 : lengths.front()))
    throw ErrorAt(call.getLoc(), "the lists of " + call.getTarget().str() + " differ in length");

  OpBuilder b(call);
  // The two ops order their arguments alike, but name only the options alike.
  auto names =
      llvm::map_to_vector(call.getNames().getAsValueRange<StringAttr>(), [](StringRef name) {
        return name == "alpha" || name == "dtype" ? name : StringRef();
      });
  for (size_t index : llvm::seq(lengths.front())) {
    SmallVector<Attribute> values;
    SmallVector<Value> operands;
    ValueRange remaining = call.getInputs();
    for (Attribute value : call.getValues()) {
      auto list = dyn_cast<ArrayAttr>(value);
      ArrayRef<Attribute> all = list ? list.getValue() : ArrayRef(value);
      size_t own = list ? index : 0;
      values.push_back(all[own]);
      if (isa<UnitAttr>(all[own]))
        operands.push_back(remaining[llvm::count(all.take_front(own), b.getUnitAttr())]);
      remaining = remaining.drop_front(llvm::count(all, b.getUnitAttr()));
    }
    if (operands.empty())
      throw ErrorAt(call.getLoc(), call.getTarget().str() + " needs a list of tensors");
    Type type = isInPlace ? operands.front().getType() : call.getResult(index).getType();
    auto element = aten::CallOp::create(b, call.getLoc(), type, target, b.getStrArrayAttr(names),
                                        b.getArrayAttr(values), operands);
    if (!isInPlace)
      call.getResult(index).replaceAllUsesWith(element.getResult(0));
  }
  call.erase();
}

} // namespace

void expandForeach(ModuleOp module, const ImportOptions &options) {
  module.walk([&](aten::CallOp call) {
    if (std::optional<std::string> target = elementOp(call.getTarget(), options))
      expand(call, *target);
  });
}

} // namespace tcc::importer
