#include "OldReleases.h"

#include "aten/Aten.h"
#include "prim/Port.h"
#include "tcc/Support/Error.h"
#include "tcc/Support/SampleInputs.h"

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
    call->setAttr(aten::unrecordedOffsetAttribute, UnitAttr::get(call.getContext()));
    hasAbsoluteOffset |= givesOffset(call);
  });
  for (const Pt2Tensor &tensor : archive.tensors())
    require(
        !hasAbsoluteOffset || tensor.layout.offset == 0, "the model calls as_strided with a ",
        "storage_offset, and '", tensor.name,
        "' starts inside its storage; clone() that tensor, or export with PyTorch 2.9 or later");
}

void restoreInputGradients(ModuleOp module, const Json &program,
                           const std::filesystem::path &path) {
  constexpr int64_t schemaOfRelease = 5;
  if (program["schema_version"]["major"].asInt() != schemaOfRelease)
    return;
  auto function = module.lookupSymbol<func::FuncOp>(prim::forwardName);
  auto inputs = llvm::filter_to_vector(llvm::seq(function.getNumArguments()), [&](unsigned index) {
    return prim::argumentPort(function, index).role == prim::Role::Input;
  });
  std::vector<Pt2Tensor> samples;
  try {
    samples = readSampleInputs(path);
    require(samples.size() == inputs.size(), "they are not the graph's inputs");
  } catch (const Error &error) {
    emitWarning(module.getLoc()) << "no input gets a gradient, because PyTorch 2.4 marks that only "
                                    "in the example inputs, which tcc cannot read: "
                                 << error.what();
    return;
  }
  for (auto [index, sample] : llvm::zip_equal(inputs, samples)) {
    prim::Port port = prim::argumentPort(function, index);
    port.requiresGrad |= sample.requiresGrad;
    function.setArgAttrs(index, prim::portAttributes(module.getContext(), port));
  }
}

} // namespace tcc::importer
