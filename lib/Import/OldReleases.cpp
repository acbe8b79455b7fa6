#include "OldReleases.h"

#include "aten/Aten.h"
#include "tcc/Support/Error.h"

using namespace mlir;

namespace tcc::importer {

static bool givesOffset(aten::CallOp call) {
  for (auto [name, value] : llvm::zip_equal(call.getNames(), call.getValues()))
    if (cast<StringAttr>(name) == "storage_offset")
      return !isa<TypeAttr>(value);
  return false;
}

void markUnrecordedOffsets(ModuleOp module, const Json &program, const Pt2Archive &archive) {
  constexpr std::pair<int64_t, int64_t> firstWithOffsets(8, 14);
  Json version = program["schema_version"];
  if (std::pair(version["major"].asInt(), version["minor"].asInt()) >= firstWithOffsets)
    return;
  bool hasAbsoluteOffset = false;
  module.walk([&](aten::CallOp call) {
    if (!call.getTarget().starts_with("aten::as_strided"))
      return;
    aten::unrecordedOffsetAttribute.set(call);
    hasAbsoluteOffset |= givesOffset(call);
  });
  for (const Pt2Tensor &tensor : archive.tensors())
    require(
        !hasAbsoluteOffset || tensor.layout.offset == 0, "the model calls as_strided with a ",
        "storage_offset, and '", tensor.name,
        "' starts inside its storage; clone() that tensor, or export with PyTorch 2.9 or later");
}

void restoreInputGradients(MutableArrayRef<prim::Port> ports, const Json &program,
                           Pt2Archive &archive) {
  constexpr int64_t schemaOfRelease = 5;
  if (program["schema_version"]["major"].asInt() != schemaOfRelease)
    return;
  auto inputs = llvm::make_filter_range(
      ports, [](const prim::Port &port) { return port.role == prim::Role::Input; });
  std::vector<Pt2Tensor> examples;
  try {
    examples = archive.exampleInputs();
    require(examples.size() == llvm::range_size(inputs), "they are not the graph's inputs");
  } catch (const Error &error) {
    fail("PyTorch 2.4 marks the inputs that take a gradient only in the example inputs, which tcc "
         "cannot read (",
         error.what(), "); export with plain tensors as inputs, or with a later PyTorch");
  }
  for (auto [port, example] : llvm::zip_equal(inputs, examples))
    port.requiresGrad |= example.requiresGrad;
}

} // namespace tcc::importer
