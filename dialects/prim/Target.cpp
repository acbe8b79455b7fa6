#include "prim/Target.h"

#include "mlir/IR/BuiltinOps.h"

#include <stdexcept>

using namespace mlir;

namespace tcc::prim {

LogicalResult TargetAttr::verify(function_ref<InFlightDiagnostic()> emitError, StringRef,
                                 ArrayAttr archs, int64_t cores, int64_t threadsPerCore,
                                 int64_t vectorBytes, int64_t registersPerCore,
                                 int64_t registersPerThread, int64_t sharedBytesPerCore,
                                 int64_t sharedBytesPerBlock, int64_t cacheBytes,
                                 int64_t gigabytesPerSecond, int64_t bytesInFlightPerCore,
                                 int64_t float8Gigaflops, int64_t halfGigaflops,
                                 int64_t singleGigaflops, int64_t launchNanoseconds,
                                 int64_t matmulWorkspaceBytes, bool, bool) {
  if (!llvm::all_of(archs, llvm::IsaPred<StringAttr>))
    return emitError() << "a target's archs must be strings";
  constexpr int64_t most = int64_t(1) << 30; // So that the product of two cannot overflow.
  for (int64_t figure : {cores, threadsPerCore, vectorBytes, registersPerCore, registersPerThread,
                         sharedBytesPerCore, sharedBytesPerBlock, cacheBytes, gigabytesPerSecond,
                         bytesInFlightPerCore, float8Gigaflops, halfGigaflops, singleGigaflops,
                         launchNanoseconds, matmulWorkspaceBytes})
    if (figure < 1 || figure > most)
      return emitError() << "a target's figures must be from 1 to " << most << ", not " << figure;
  if (!llvm::isPowerOf2_64(vectorBytes) || vectorBytes < byteWidth(DType::F64))
    return emitError() << "vector_bytes must be a power of two, and hold an f64";
  if (registersPerThread > registersPerCore || sharedBytesPerBlock > sharedBytesPerCore)
    return emitError() << "a thread or a block cannot have more than its core has";
  return success();
}

int64_t TargetAttr::getThreadsToFill() const {
  return static_cast<int64_t>(llvm::PowerOf2Ceil(getCores() * getThreadsPerCore()));
}

int64_t TargetAttr::getGigaflops(DType factors) const {
  int64_t width = byteWidth(factors);
  return width == 1 ? getFloat8Gigaflops() : width == 2 ? getHalfGigaflops() : getSingleGigaflops();
}

double TargetAttr::getFlopsPerByte(DType factors) const {
  return static_cast<double>(getGigaflops(factors)) / static_cast<double>(getGigabytesPerSecond());
}

int64_t TargetAttr::getBytesPerLaunch() const {
  return getGigabytesPerSecond() * getLaunchNanoseconds();
}

TargetAttr TargetAttr::withArchs(ArrayAttr archs) const {
  return cast<TargetAttr>(replaceImmediateSubElements({archs}, {}));
}

const KnownTargets &KnownTargets::of(MLIRContext *context) {
  const auto *known =
      context->getOrLoadDialect<PrimDialect>()->getRegisteredInterface<KnownTargets>();
  if (!known)
    throw std::logic_error("the context has no targets");
  return *known;
}

TargetAttr targetOf(Operation *op) {
  Operation *module = isa<ModuleOp>(op) ? op : op->getParentOfType<ModuleOp>();
  if (!module)
    throw std::logic_error("an op outside any module has no target");
  TargetAttr written = targetAttribute.of(module);
  return written ? written : KnownTargets::of(op->getContext()).byDefault;
}

} // namespace tcc::prim
