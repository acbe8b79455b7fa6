#include "Estimate.h"

#include "kernel/Variant.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace tcc {

/// In sixteenths, for one point. They were fitted to the simulator's counts of PTX instructions.
static int64_t weightOf(Operation *op, int64_t vectorWidth) {
  static constexpr int64_t one = 16;
  return llvm::TypeSwitch<Operation *, int64_t>(op)
      .Case<arith::ConstantOp, kernel::BindOp>([](auto) { return 0; })
      .Case<kernel::LoadOp, kernel::StoreOp>([&](auto) { return 4 * one / vectorWidth; })
      .Case<kernel::RandomOp>([](auto) { return 30 * one; })
      .Case<math::SinOp, math::CosOp, math::TanOp, math::PowFOp, math::Atan2Op, math::ErfOp,
            math::LogOp, math::Log1pOp, math::ExpM1Op>([](auto) { return 25 * one; })
      .Case([](math::TanhOp) { return 18 * one; })
      .Case([](math::ExpOp) { return 8 * one; })
      .Case<kernel::ReduceOp>([&](kernel::ReduceOp reduce) {
        return llvm::is_contained({kernel::Combiner::ExpSum, kernel::Combiner::SquaredDeviation},
                                  reduce.getCombiner())
                   ? 6 * one
                   : 2 * one;
      })
      .Default([](auto) { return one; });
}

Expr instructionsOf(kernel::FuncOp kernel) {
  Expr total = 0;
  for (auto space : kernel.getOps<kernel::SpaceOp>()) {
    if (space.getSeldom())
      continue;
    int64_t weight = 0;
    bool reduces = space.getKind() == kernel::Kind::Row || space.getKind() == kernel::Kind::Column;
    DenseSet<Value> varying;
    space.getBody()->walk([&](Operation *op) {
      // What is the same all along a reduction is computed once.
      auto map = op->getAttrOfType<prim::ExprAttr>("map");
      if (reduces && !(map && map.getValue().dependsOn("r")) &&
          llvm::none_of(op->getOperands(),
                        [&](Value operand) { return varying.contains(operand); }))
        return;
      weight += weightOf(op, space.getVectorWidth());
      if (!isa<kernel::ReduceOp>(op))
        varying.insert_range(op->getResults());
    });
    Expr points = product(space.getSizes());
    if (std::optional<ArrayRef<int64_t>> sizes = space.getInstanceSizes())
      points = llvm::sum_of(*sizes);
    else if (ArrayAttr instances = space.getInstancesAttr())
      points = points * std::ssize(instances);
    total = total + points * llvm::divideCeilSigned(weight, 16);
  }
  return kernel::inProgramSizes(kernel, total);
}

double occupancyOf(kernel::FuncOp kernel, const KernelResources &resources) {
  prim::TargetAttr target = prim::targetOf(kernel);
  constexpr int64_t registerUnit = 8;
  int64_t threads = kernel.getNumThreads();
  int64_t registers =
      std::max<int64_t>(llvm::divideCeilSigned(resources.registers, registerUnit), 1) *
      registerUnit;
  int64_t shared = std::max<int64_t>(resources.sharedBytes + kernel.getDynamicSharedBytes(), 1);
  int64_t blocks = std::min(target.getRegistersPerCore() / (registers * threads),
                            target.getSharedBytesPerCore() / shared);
  return std::min(static_cast<double>(std::max<int64_t>(blocks, 1) * threads) /
                      static_cast<double>(target.getThreadsPerCore()),
                  1.0);
}

double secondsOf(const Json &step, prim::TargetAttr target) {
  auto number = [&](std::string_view key, double otherwise = 0) {
    return step.find(key) ? step[key].asDouble() : otherwise;
  };
  DType type = step.find("dtype") ? dtypeNamed(step["dtype"].asString()).value() : DType::BF16;
  // All three count bytes of memory traffic.
  double memory = number("bytes"), issue = number("instructions") / target.getInstructionsPerByte(),
         matmuls = number("flops") / target.getFlopsPerByte(type);
  // With few threads, a core's arithmetic no longer hides behind its loads. A matmul overlaps the
  // two itself.
  double exposed = matmuls > 0 ? 0 : (1 - number("occupancy", 1)) * std::min(memory, issue);
  double bytes = static_cast<double>(target.getBytesPerLaunch()) +
                 std::max({memory, issue, matmuls}) + exposed;
  return bytes / static_cast<double>(target.getGigabytesPerSecond()) * 1e-9;
}

} // namespace tcc
