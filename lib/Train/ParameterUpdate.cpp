// An update computes in at least f32 and rounds each result once.
#include "ParameterUpdate.h"

#include "prim/Collective.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc::train {
namespace {

/// A scalar of the entry point, for use beside `other`.
Tensor beside(Tensor other, Tensor scalar) { return other.builder().use(scalar.value()); }

Tensor scaled(Tensor factor, Tensor x) {
  return factor ? convert(beside(x, factor), x.dtype()) * x : x;
}

Tensor keepUnless(Tensor condition, Tensor next, Tensor old) {
  return select(beside(old, condition), convert(next, old.dtype()), old);
}

Tensor weighedSum(Tensor accumulator, Tensor gradient, const Factors &factors) {
  return fma(convert(beside(gradient, factors.kept), gradient.dtype()), widen(accumulator),
             scaled(factors.added, gradient));
}

/// A master weight that does not round to the parameter is stale: the weights were loaded since.
Tensor currentMaster(Tensor master, Tensor parameter) {
  return select(equal(widen(convert(master, parameter.dtype())), widen(parameter)), master,
                widen(parameter));
}

} // namespace

SmallVector<Tensor> updateParameter(const OptimizerRule &rule, const UpdateForm &form,
                                    const StepScalars &scalars, Tensor gradient,
                                    ArrayRef<Tensor> state) {
  Tensor whole = state.front(), parameter = whole;
  ArrayRef<Tensor> moments = state.slice(1, rule.state.size());
  Tensor master = form.hasMaster ? state[1 + moments.size()] : Tensor();
  std::optional<Shard> shard;
  if (form.fewestRanks) {
    shard = shardOf(whole.numElements().constantTerm(), *form.fewestRanks);
    parameter = slice(reshape(whole, whole.numElements()), 0, shard->start, shard->count);
  }

  gradient = convert(gradient, computeType(parameter.dtype()));
  if (form.factors)
    gradient = weighedSum(state.back(), gradient, *form.factors);
  Hyperparameters given{.step = beside(gradient, scalars.hyperparameters.step)};
  for (const auto &scalar : scalars.hyperparameters.byName)
    given.byName[scalar.getKey()] = beside(gradient, scalar.getValue());
  Weights before{master ? currentMaster(master, parameter) : widen(parameter),
                 llvm::map_to_vector<2>(moments, widen)};
  Weights after = rule.update(before, scaled(scalars.gradientScale, gradient), given, form.decays);

  SmallVector<Tensor> results = {keepUnless(scalars.applies, after.parameter, parameter)};
  for (auto [next, old] : llvm::zip_equal(after.state, moments))
    results.push_back(keepUnless(scalars.applies, next, old));
  if (master)
    results.push_back(keepUnless(scalars.applies, after.parameter, master));
  if (form.factors)
    results.push_back(clearAccumulator(state.back(), scalars));
  if (shard) {
    Tensor own =
        updateSlice(reshape(whole, whole.numElements()), results.front(), ShapeRef(shard->start));
    results.front() = gatherShards(reshape(own, whole.sizes()));
  }
  return results;
}

Tensor accumulateGradient(Tensor accumulator, Tensor gradient, const Factors &factors,
                          const StepScalars &scalars) {
  gradient = convert(gradient, computeType(accumulator.dtype()));
  return keepUnless(scalars.applies, weighedSum(accumulator, gradient, factors), accumulator);
}

Tensor clearAccumulator(Tensor accumulator, const StepScalars &scalars) {
  return select(beside(accumulator, scalars.usable), 0, accumulator);
}

} // namespace tcc::train
