// An update computes in at least f32 and rounds each result once.
#include "ParameterUpdate.h"

#include "SmallState.h"
#include "prim/Collective.h"
#include "tcc/Train/Names.h"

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

/// As in torch.optim.swa_utils.AveragedModel, it starts from the weights after the first step.
Tensor nextAverage(Tensor average, Tensor parameter, const Hyperparameters &given) {
  Tensor share = convert(1 - given.byName.at("ema_decay"), average.dtype());
  return select(equal(given.byName.at(averagedStepsName), 0), parameter,
                fma(share, parameter - average, average));
}

/// From the front of `stored`.
SmallVector<Tensor, 2> loadState(const OptimizerRule &rule, const UpdateForm &form,
                                 ArrayRef<Tensor> stored) {
  SmallVector<Tensor, 2> state;
  for (const StateKind &kind : rule.state) {
    Tensor first = stored.consume_front();
    state.push_back(form.hasBlockCodes && kind.isMoment ? decode({first, stored.consume_front()})
                                                        : widen(first));
  }
  return state;
}

/// What the tensors that an update changes become, in their order.
class Results {
public:
  Results(const UpdateForm &form, Tensor applies, Tensor random, int64_t firstDraw)
      : form(form), applies(applies), random(random), draws(firstDraw) {}

  void add(Tensor next, Tensor old) {
    if (form.roundsStochastically && old.dtype() == DType::BF16)
      next = roundToBF16(next, chanceFor(next));
    all.push_back(keepUnless(applies, next, old));
  }

  /// `twins` have the values of `state`, and give the scales.
  void addState(const OptimizerRule &rule, ArrayRef<Tensor> state, ArrayRef<Tensor> twins,
                ArrayRef<Tensor> stored) {
    for (auto [kind, next, twin] : llvm::zip_equal(rule.state, state, twins)) {
      if (!form.hasBlockCodes || !kind.isMoment) {
        add(next, stored.consume_front());
        continue;
      }
      Tensor scales = scalesFor(twin);
      add(encode(next, scales, chanceFor(next)), stored.consume_front());
      add(scales, stored.consume_front());
    }
  }

  SmallVector<Tensor> all;

private:
  Tensor chanceFor(Tensor x) { return uniform(random, draws++, x.sizes()); }

  const UpdateForm &form;
  Tensor applies, random;
  int64_t draws;
};

} // namespace

SmallVector<Tensor> updateParameter(const OptimizerRule &rule, const UpdateForm &form,
                                    const StepScalars &scalars, Tensor gradient,
                                    ArrayRef<Tensor> state, Tensor random) {
  Tensor whole = state.front(), parameter = whole;
  ArrayRef<Tensor> rest =
      state.take_back(form.hasMaster + form.hasAverage + form.factors.has_value());
  Tensor master = form.hasMaster ? rest.consume_front() : Tensor();
  std::optional<Shard> shard;
  if (form.fewestRanks) {
    shard = shardOf(whole.numElements().constantTerm(), *form.fewestRanks);
    parameter = slice(reshape(whole, whole.numElements()), 0, shard->start, shard->count);
  }

  gradient = convert(gradient, computeType(parameter.dtype()));
  if (form.factors)
    gradient = weighedSum(state.back(), gradient, *form.factors);
  Hyperparameters given{.step = beside(gradient, scalars.hyperparameters.step), .random = random};
  for (const auto &scalar : scalars.hyperparameters.byName)
    given.byName[scalar.getKey()] = beside(gradient, scalar.getValue());
  auto applyRule = [&] {
    Weights before{master ? currentMaster(master, parameter) : widen(parameter),
                   loadState(rule, form, state.drop_front())};
    return rule.update(before, scaled(scalars.gradientScale, gradient), given, form.decays);
  };
  Weights after = applyRule();
  // The scales take a kernel of their own. It computes the moments too, or they would be stored.
  Weights twin = form.hasBlockCodes ? applyRule() : after;

  Results changed(form, scalars.applies, random, rule.draws);
  changed.add(after.parameter, parameter);
  changed.addState(rule, after.state, twin.state, state.drop_front());
  if (master)
    changed.add(after.parameter, master);
  if (form.hasAverage)
    changed.add(nextAverage(rest.front(), after.parameter, given), rest.front());
  SmallVector<Tensor> results = std::move(changed.all);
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
