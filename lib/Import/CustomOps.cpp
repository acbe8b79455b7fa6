#include "CustomOps.h"

#include "aten/Aten.h"
#include "prim/Locations.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace tcc::importer {
namespace {

bool isCustom(StringRef target, const ImportOptions &options) {
  constexpr StringLiteral ofPyTorch[] = {"aten",     "c10d", "debugprims", "export",
                                         "inductor", "prim", "prims",      "higher_order",
                                         "mkldnn",   "tcc",  "profiler",   "rngprims"};
  StringRef space = target.split("::").first;
  return target.contains("::") && !llvm::is_contained(ofPyTorch, space) &&
         !space.contains("c10d_functional") && !space.starts_with("quantized") &&
         !(options.isDefined && options.isDefined(target));
}

/// Whether export has replaced every write by a result.
bool isFunctional(const Json &program) {
  auto isAten = [](const Json &dialect) { return dialect.asString() == "ATEN"; };
  auto isLoss = [](const Json &spec) { return spec.find("loss_output").has_value(); };
  std::optional<Json> dialect = program.find("dialect"), verifiers = program.find("verifiers");
  return (dialect && isAten(*dialect)) ||
         (verifiers && llvm::any_of(verifiers->elements(), isAten)) ||
         llvm::any_of(program["graph_module"]["signature"]["output_specs"].elements(), isLoss);
}

size_t operandsIn(Attribute value) {
  size_t count = isa<UnitAttr>(value);
  if (auto list = dyn_cast<ArrayAttr>(value))
    for (Attribute element : list)
      count += operandsIn(element);
  return count;
}

/// `auto_functionalized_v2` passes the tensors that the op writes to last, as `_all_bases`. For its
/// argument x, `_x_base_index` picks one, and further `_x_...` describe a view of that.
void passBasesByName(aten::CallOp call) {
  ArrayRef<Attribute> oldNames = call.getNames().getValue(),
                      oldValues = call.getValues().getValue();
  auto expect = [&](bool holds) {
    if (!holds)
      throw ErrorAt(call.getLoc(),
                    "the custom op " + call.getTarget().str() +
                        " writes to a view, to a list, or to one tensor twice; pass it "
                        "a clone(), and copy_() that back");
  };
  expect(!oldNames.empty() && cast<StringAttr>(oldNames.back()) == "_all_bases");
  ValueRange unread = call.getInputs(), bases = unread.take_back(operandsIn(oldValues.back()));
  Builder b(call.getContext());
  SmallVector<Attribute> names, values;
  SmallVector<Value> operands;
  SmallVector<std::string> viewPrefixes;
  for (auto [key, given] : llvm::zip_equal(oldNames.drop_back(), oldValues.drop_back())) {
    StringRef name = cast<StringAttr>(key);
    Attribute value = given;
    bool isOfView = llvm::any_of(viewPrefixes, [&](StringRef p) { return name.starts_with(p); });
    if (name.starts_with('_') && name.consume_back("base_index")) {
      expect(name.size() > 2);
      if (auto index = dyn_cast<IntegerAttr>(value)) {
        size_t next = viewPrefixes.size();
        expect(std::cmp_equal(index.getInt(), next) && next < bases.size());
        operands.push_back(bases[next]);
        viewPrefixes.push_back(name.str());
        value = b.getUnitAttr();
      }
      name = name.drop_front().drop_back();
    } else if (isOfView && name.ends_with("_alias")) {
      continue;
    } else {
      expect(!isOfView && !(name.starts_with('_') && name.ends_with("_length")));
      llvm::append_range(operands, unread.take_front(operandsIn(value)));
      unread = unread.drop_front(operandsIn(value));
    }
    names.push_back(b.getStringAttr(name));
    values.push_back(value);
  }
  expect(viewPrefixes.size() == bases.size());
  call.setNamesAttr(b.getArrayAttr(names));
  call.setValuesAttr(b.getArrayAttr(values));
  call->setOperands(operands);
}

/// `auto_functionalized(op, ...)` gives the op's results and then the new value of each argument
/// that it writes to. That is what the C function is asked for.
void unwrap(aten::CallOp call, const ImportOptions &options) {
  ArrayRef<Attribute> values = call.getValues().getValue();
  auto wrapped = values.empty() ? nullptr : dyn_cast<StringAttr>(values.front());
  StringRef name = wrapped ? wrapped.getValue() : "";
  name.consume_front("torch.ops.");
  name.consume_back(".default");
  auto [space, rest] = name.split('.');
  std::string target = (space + "::" + rest).str();
  if (rest.empty() || !isCustom(target, options))
    return;
  bool hasBases = call.getTarget().ends_with("_v2");
  Builder b(call.getContext());
  call.setTarget(target);
  call.setNamesAttr(b.getArrayAttr(call.getNames().getValue().drop_front()));
  call.setValuesAttr(b.getArrayAttr(values.drop_front()));
  if (hasBases)
    passBasesByName(call);
}

void checkForWrites(aten::CallOp call, bool isKnownToBePure) {
  std::string name = call.getTarget().str();
  bool hasResults = call.getNumResults() > 0;
  if (hasResults && isKnownToBePure)
    return;
  if (!hasResults || call.getTarget().split('.').first.ends_with("_"))
    throw ErrorAt(call.getLoc(),
                  concatenate("the custom op ", name,
                              hasResults ? " is named as" : " returns nothing, as",
                              " one that writes to an argument, and the file does not say which; "
                              "save the program after run_decompositions()"));
  throw ErrorAt(
      call.getLoc(),
      concatenate("the file does not say whether the custom op ", name,
                  " writes to its arguments. If it does not, give --custom-pure=", name,
                  " or save the model with tcc.export; if it does, save the program after "
                  "run_decompositions()"));
}

} // namespace

void markCustomOps(ModuleOp module, const Json &program, const ImportOptions &options,
                   bool areKnownToBePure) {
  SmallVector<aten::CallOp> calls;
  module.walk([&](aten::CallOp call) { calls.push_back(call); });
  for (aten::CallOp call : calls)
    if (call.getTarget() == "higher_order::auto_functionalized" ||
        call.getTarget() == "higher_order::auto_functionalized_v2")
      unwrap(call, options);
  llvm::erase_if(calls, [&](aten::CallOp call) { return !isCustom(call.getTarget(), options); });

  bool allArePure = areKnownToBePure || (!calls.empty() && isFunctional(program));
  llvm::SetVector<StringRef> seen;
  for (aten::CallOp call : calls) {
    StringRef name = call.getTarget();
    // PyTorch accepts a backward only for an op that writes to no argument.
    bool hasBackward = llvm::is_contained(options.customBackward, name);
    bool isFirst = seen.insert(name);
    try {
      checkForWrites(call,
                     allArePure || hasBackward || llvm::is_contained(options.customPure, name));
      aten::customAttribute.set(call, BoolAttr::get(call.getContext(), hasBackward));
    } catch (const ErrorAt &error) {
      if (isFirst)
        emitError(error.location, error.what());
      aten::refusedAttribute.set(call, call.getTargetAttr());
    }
  }

  for (const std::string &name :
       llvm::concat<const std::string>(options.customPure, options.customBackward))
    // An op that a command line calls custom may have gained a definition since.
    if (!seen.contains(name) && !(options.isDefined && options.isDefined(name)))
      options.onUnmatchedFlag(
          name, concatenate("the model calls no custom op '", name, "'",
                            seen.empty() ? "" : "; it calls " + llvm::join(seen, ", ")));
}

} // namespace tcc::importer
