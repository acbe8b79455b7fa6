#include "LibraryWorkspace.h"

#include "llvm/ADT/TypeSwitch.h"

#include <numeric>
#include <set>

namespace tcc::plan {
namespace {

constexpr int64_t mebibyte = 1 << 20;
constexpr int64_t leastForConvolution = 4 * mebibyte;
/// Tensor cores read this much at a time, from an address that it divides.
constexpr int64_t tensorCoreBytes = 16;

/// NVIDIA recommends 32 MiB on Hopper. That would be most of a small model's memory, and cuBLASLt
/// offers only algorithms that fit, so small products get less.
int64_t workspaceForProduct(const Expr &flops) {
  constexpr int64_t largeProduct = 1 << 28;
  return flops.range().max >= largeProduct ? 32 * mebibyte : mebibyte;
}

/// What cuDNN's engines on tensor cores take for a copy of one image. They set up to 8 groups apart
/// at a time and pad their channels, and before Hopper they round to TF32 in a copy.
Expr bytesCopiedOf(ShapeRef sizes, const Expr &groups, DType type) {
  constexpr int64_t groupsAtOnce = 8;
  int64_t unit = tensorCoreBytes / byteWidth(type);
  Expr channels = floorDiv(sizes[1], groups), copied = type == DType::F32 ? sizes[1] : 0;
  if (groups != 1 || channels.knownDivisor() % unit != 0)
    copied = max(copied, min(groups, groupsAtOnce) * ceilDiv(channels, unit) * unit);
  return copied * product(sizes.drop_front(2)) * byteWidth(type);
}

int64_t usualWorkspaceFor(ConvolutionOp op) {
  constexpr int64_t mostMebibytes = 62; // Which makes 128 MiB.
  return leastForConvolution +
         2 * std::min(op.getBytes().range().max / mebibyte, mostMebibytes) * mebibyte;
}

/// The runtime halves a batch whose copies do not fit. This is the smallest part that it can take.
Expr fewestImagesOf(ConvolutionOp op, DType type) {
  Expr batch = op.getInputSizes()[0];
  // It would round a 16-bit weight's gradient once for each part.
  if (op.getYields() == prim::ConvolutionRole::Weight && byteWidth(type) == 2)
    return batch;
  // The next part must start at an aligned address too.
  int64_t alignment = tensorCoreBytes;
  for (ShapeRef sizes : {ShapeRef(op.getInputSizes()), ShapeRef(op.getOutputSizes())})
    alignment = std::gcd(alignment, product(sizes.drop_front()).knownDivisor() * byteWidth(type));
  return min(batch, tensorCoreBytes / alignment);
}

Expr workspaceForTensorCores(ConvolutionOp op) {
  ShapeRef input = op.getInputSizes(), weight = op.getWeightSizes(), output = op.getOutputSizes();
  DType type = prim::typeOf(op.getDestination()).getDtype();
  Expr groups = max(floorDiv(input[1], max(weight[1], 1)), 1);
  Expr image = bytesCopiedOf(input, groups, type) + bytesCopiedOf(output, groups, type);
  return leastForConvolution + fewestImagesOf(op, type) * image +
         2 * weight[0] * bytesCopiedOf(weight, 1, type);
}

/// The maximum of many symbolic sizes is slow to simplify and to evaluate, and a little too little
/// costs only speed. So this takes those that lead when all symbols, or all but one, are large.
Expr roughMaximumOf(llvm::ArrayRef<Expr> needs) {
  constexpr int64_t large = 1024;
  std::set<std::string> smallOnes = {""};
  for (const Expr &need : needs)
    need.forEachSymbol([&](const AtomRef &symbol) { smallOnes.insert(symbol->name); });
  Expr most;
  for (const std::string &small : smallOnes) {
    auto bytesOf = [&](const Expr &need) {
      return need.evaluate([&](const Atom &symbol) {
        return std::clamp(symbol.name == small ? 1 : large, symbol.range.min, symbol.range.max);
      });
    };
    most = max(most, *std::ranges::max_element(needs, {}, bytesOf));
  }
  return most;
}

} // namespace

Expr libraryWorkspaceOf(llvm::ArrayRef<mlir::func::FuncOp> entries) {
  int64_t fixed = 0;
  llvm::SmallVector<Expr> varying;
  auto need = [&](const Expr &bytes) {
    if (bytes.isConstant())
      fixed = std::max(fixed, bytes.constantTerm());
    else
      varying.push_back(bytes);
  };
  auto visit = [&](mlir::Operation *op) {
    llvm::TypeSwitch<mlir::Operation *>(op)
        .Case<MatmulOp, ScaledMatmulOp>(
            [&](auto call) { need(workspaceForProduct(call.getFlops())); })
        .Case([&](ConvolutionOp call) {
          need(usualWorkspaceFor(call));
          if (call.getChannelsLast())
            need(workspaceForTensorCores(call));
        });
  };
  for (mlir::func::FuncOp entry : entries)
    entry.walk(visit);
  return varying.empty() ? fixed : max(fixed, roughMaximumOf(varying));
}

} // namespace tcc::plan
