#include "Alignment.h"
#include "kernel/Variant.h"
#include "plan/Plan.h"
#include "tcc/Target/Cuda/Emit.h"
#include "tcc/Target/Cuda/Passes.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace tcc {

#define GEN_PASS_DEF_ADDVARIANTSPASS
#include "tcc/Target/Cuda/Passes.h.inc"

namespace {

/// It stands just before `kernel`, in the module whose target it must see.
OwningOpRef<kernel::FuncOp> copyOf(kernel::FuncOp kernel) {
  return cast<kernel::FuncOp>(OpBuilder(kernel).clone(*kernel));
}

/// A copy of a kernel, while it gathers its assumptions.
class Draft {
public:
  explicit Draft(kernel::FuncOp general) : general(general), copy(copyOf(general)) {
    variant = {FlatSymbolRefAttr::get(general), {}, Shape(general.getSizeSymbols())};
    variant.attachTo(*copy);
  }

  /// Returns whether that widens any access.
  bool assumeAlignedSizes() {
    nameTheSizeOfAFlatLoop();
    SmallVector<AlignedSize> sizes = chooseAlignment(*copy);
    if (llvm::all_of(sizes, [](const AlignedSize &size) { return size.unit == 1; }))
      return false;
    for (const AlignedSize &size : sizes) {
      if (size.unit == 1)
        continue;
      addCondition(-mod(size.symbol, size.unit));
      addCondition(size.symbol - 1);
    }
    OwningOpRef<kernel::FuncOp> before = std::exchange(copy, copyOf(*copy));
    variant.arguments = llvm::map_to_vector<4>(assumeAlignment(*copy, sizes), [&](const Expr &e) {
      return kernel::inProgramSizes(*before, e);
    });
    variant.attachTo(*copy);
    return true;
  }

  /// Returns whether that narrows any index.
  bool assumeNarrowIndices() {
    // Small buffers gain too little: at most an intermediate value is wide.
    if (general.getBytes().range().max <= std::numeric_limits<int32_t>::max())
      return false;
    kernel::narrowAttribute.set(*copy);
    Shape conditions = conditionsOfNarrowIndices(*copy);
    for (const Expr &condition : conditions)
      addCondition(condition);
    return !conditions.empty();
  }

  /// Each goes just before the general kernel, so the first one added is tried first.
  void add(StringRef suffix, SymbolTable &kernels) {
    variant.attachTo(*copy);
    copy->setSymName((general.getSymName() + suffix).str());
    kernels.insert(copy.release());
  }

private:
  void addCondition(const Expr &own) {
    Expr condition = kernel::inProgramSizes(*copy, own);
    if (!provablyLessOrEqual(0, condition))
      variant.conditions.push_back(condition);
  }

  /// A loop whose body names no size needs only their product to be aligned.
  void nameTheSizeOfAFlatLoop() {
    if (copy->getKind() != kernel::Kind::Loop || !llvm::hasSingleElement(*copy->getBody()))
      return;
    auto loop = cast<kernel::SpaceOp>(copy->getBody()->front());
    Expr size = loop.getSizes().front();
    if (!kernel::maxVectorWidthAttribute.isOn(loop) || size.range().max <= 0)
      return;
    Expr points = Expr::symbol(kernel::SpaceOp::flatSize, {0, size.range().max}, size.hint(),
                               size.knownDivisor());
    loop.setSizes(points);
    if (copy->getSizeSymbols().size() > 1) {
      loop.setSizes(size);
      return;
    }
    variant.arguments = {size};
    variant.attachTo(*copy);
  }

  kernel::FuncOp general;
  OwningOpRef<kernel::FuncOp> copy;
  kernel::Variant variant;
};

} // namespace

struct AddVariants : impl::AddVariantsPassBase<AddVariants> {
  void getDependentDialects(DialectRegistry &registry) const override {
    insertEmittedDialects(registry);
  }

  void run(ModuleOp program) override {
    // The fallbacks for a library's epilogues seldom run, and get none.
    llvm::StringSet<> launched;
    program.walk([&](plan::LaunchOp launch) { launched.insert(launch.getKernel()); });
    // Nor does a kernel that is a tiny part of the work gain from narrow indices alone.
    constexpr int64_t tinyPart = 64;
    int64_t mostBytes = 0;
    for (auto kernel : program.getOps<kernel::FuncOp>())
      mostBytes = std::max(mostBytes, kernel.getBytes().hint());
    SymbolTable kernels(program);
    for (auto kernel : llvm::to_vector(program.getOps<kernel::FuncOp>())) {
      if (std::optional<kernel::Variant> earlier = kernel::Variant::of(kernel))
        launched.erase(earlier->general.getValue());
      if (!launched.contains(kernel.getSymName()) || kernel.getSizeSymbols().empty())
        continue;
      if (Draft aligned(kernel); aligned.assumeAlignedSizes()) {
        aligned.assumeNarrowIndices();
        aligned.add("_aligned", kernels);
      }
      if (!kernel.getBuiltin() && kernel.getBytes().hint() < mostBytes / tinyPart)
        continue;
      if (Draft narrow(kernel); narrow.assumeNarrowIndices())
        narrow.add("_narrow", kernels);
    }
  }
};

} // namespace tcc
