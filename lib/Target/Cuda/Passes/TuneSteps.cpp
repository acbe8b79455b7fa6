#include "../Description.h"
#include "kernel/AttentionTiling.h"
#include "kernel/Variant.h"
#include "prim/Target.h"
#include "prim/Tuning.h"
#include "tcc/Plan/Signature.h"
#include "tcc/Support/Error.h"
#include "tcc/Target/Cuda/Passes.h"

#include "llvm/Support/Format.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;

namespace tcc {

#define GEN_PASS_DEF_TUNESTEPSPASS
#include "tcc/Target/Cuda/Passes.h.inc"

namespace {

/// Each candidate costs a compile and a run. They come in the order of an estimate or a heuristic.
constexpr size_t mostTilings = 6, mostOffers = 6;

struct Tunable {
  SmallVector<std::string> candidates;
  SmallVector<int64_t> steps;
  llvm::SmallSetVector<kernel::FuncOp, 1> kernels;
};

/// It leaves out whether the statistics are written, so that a forward that a memory budget repeats
/// gives the same bits.
std::string keyOf(kernel::AttentionOp op) {
  using enum kernel::TensorRole;
  std::string key;
  llvm::raw_string_ostream text(key);
  text << "tiles of attention's " << stringifyAttentionPart(op.getPart()) << " "
       << toString(op.getSizes()) << " " << op.find(Query).getBuffer().getType().getElementType()
       << (op.getDiagonal() ? ", causal" : "");
  for (kernel::TensorOp tensor : op.getOps<kernel::TensorOp>())
    if (!llvm::is_contained({Query, Key, Value, Statistics, OutputGradient, Delta},
                            tensor.getRole()))
      text << ", " << stringifyTensorRole(tensor.getRole())
           << (llvm::is_contained({Mask, Bias}, tensor.getRole())
                   ? " " + toString(tensor.getStrides())
                   : "");
  return key;
}

/// A kernel's number changes with other choices, so its code names it.
std::string keyOf(kernel::FuncOp kernel) {
  Operation &space = kernel.getBody()->front();
  std::string code, key;
  llvm::raw_string_ostream codeText(code), text(key);
  space.print(codeText, OpPrintingFlags().useLocalScope().assumeVerified());
  text << "blocks of " << kernel.getKindName() << " "
       << toString(cast<kernel::SpaceOp>(space).getSizes()) << " "
       << llvm::format_hex_no_prefix(llvm::xxh3_64bits(code), 16);
  return key;
}

SmallVector<std::string> candidatesOf(kernel::FuncOp kernel) {
  kernel::AttentionOp attention = kernel.getAttention();
  if (!attention)
    return llvm::map_to_vector(kernel.getPossibleBlockSizes(),
                               [](int64_t threads) { return concatenate(threads, " threads"); });
  std::vector<kernel::AttentionTiling> tilings = kernel::AttentionTiling::ranked(attention);
  return llvm::map_to_vector(
      ArrayRef(tilings).take_front(mostTilings), [](const kernel::AttentionTiling &tiling) {
        return concatenate(tiling.warps, " warps of ", tiling.rowsPerWarp, " by ", tiling.columns,
                           tiling.holdsResidents ? ", in registers" : "");
      });
}

void apply(kernel::FuncOp kernel, size_t chosen) {
  Builder b(kernel.getContext());
  if (kernel::AttentionOp attention = kernel.getAttention())
    kernel::tilingAttribute.set(attention, b.getI64IntegerAttr(static_cast<int64_t>(chosen)));
  else
    kernel::threadsAttribute.set(kernel,
                                 b.getI64IntegerAttr(kernel.getPossibleBlockSizes()[chosen]));
}

std::map<std::string, Tunable> listTunables(ModuleOp program) {
  SymbolTable kernels(program);
  std::map<std::string, Tunable> byKey;
  DenseMap<Operation *, Tunable *> ofKernel;
  auto tunableOf = [&](plan::Step step) -> Tunable * {
    if (auto call = dyn_cast<plan::LibraryCall>(*step); call && !call.tuningKey().empty()) {
      Tunable &own = byKey[call.tuningKey()];
      while (own.candidates.size() < mostOffers)
        own.candidates.push_back(concatenate("offer ", own.candidates.size() + 1));
      return &own;
    }
    auto launch = dyn_cast<plan::LaunchOp>(*step);
    if (!launch)
      return nullptr;
    auto kernel = kernels.lookup<kernel::FuncOp>(launch.getKernel());
    auto [known, isNew] = ofKernel.try_emplace(kernel);
    if (auto candidates = isNew ? candidatesOf(kernel) : SmallVector<std::string>();
        candidates.size() > 1) {
      known->second = &byKey[kernel.getAttention() ? keyOf(kernel.getAttention()) : keyOf(kernel)];
      known->second->candidates = candidates;
      known->second->kernels.insert(kernel);
    }
    return known->second;
  };
  int64_t number = 0;
  for (plan::Signature::Entry entry : plan::Signature(program).entries) {
    for (plan::Step step : entry.function.getOps<plan::Step>()) {
      if (Tunable *own = tunableOf(step))
        own->steps.push_back(number);
      ++number;
    }
  }
  return byKey;
}

} // namespace

struct TuneSteps : impl::TuneStepsPassBase<TuneSteps> {
  void run(ModuleOp program) override {
    if (!prim::isTuned(program))
      return;
    for (auto &[key, tunable] : listTunables(program))
      if (size_t chosen = prim::chooseByTuning(program, key, tunable.candidates, tunable.steps))
        for (kernel::FuncOp kernel : tunable.kernels)
          apply(kernel, chosen);

    std::set<Arch> archs = cuda::archsOf(prim::targetOf(program));
    if ((archs.empty() || archs.rbegin()->hasDependentLaunch()) &&
        prim::switchByTuning(program, "programmatic dependent launch", /*byDefault=*/false))
      for (auto kernel : program.getOps<kernel::FuncOp>())
        kernel::startsEarlyAttribute.set(kernel);
  }
};

} // namespace tcc
