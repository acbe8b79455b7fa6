#include "Reference.h"

#include "tcc/Support/Error.h"

#include <cmath>

namespace tcc::selftest {
namespace {

HostTensor hostTensor(const Tensor &tensor, Values values) {
  return {tensor.dtype, tensor.host->sizes, std::move(values)};
}

class HostRun {
public:
  HostRun(const Rung &rung, const TrainOptions &train, bool rounds)
      : rung(rung), train(train),
        options{
            .rounds = rounds, .differentiatesInputs = rung.mode == Mode::Grad, .grid = rung.grid} {}

  Reference run() {
    reference.inputs.resize(rung.ranks);
    for (int call = 1; call <= rung.calls; ++call) {
      gradients.clear();
      for (options.rank = 0; options.rank < rung.ranks; ++options.rank)
        runRank();
      if (rung.mode == Mode::Train)
        for (const auto &[name, weight] : reference.weights)
          update(name, weight, call);
    }
    return std::move(reference);
  }

private:
  Values rounded(DType dtype, Values values) const {
    return roundedTo(options.rounds ? dtype : DType::F64, std::move(values));
  }

  void noteType(DType dtype) {
    // Float8 is only ever an exact input here.
    if (isFloat(dtype) && !isFloat8(dtype) &&
        significantBits(dtype) < significantBits(reference.coarsest))
      reference.coarsest = dtype;
  }

  void runRank() {
    Trace trace(options);
    Tensors outputs = rung.model(trace);
    NamedTensors &inputs = reference.inputs[options.rank];
    reference.program = trace.program(outputs);
    for (auto [index, output] : llvm::enumerate(outputs)) {
      noteType(output.dtype);
      if (options.rank == 0)
        reference.results[concatenate("output.", index)] = hostTensor(output, output.host->values);
      if (rung.mode == Mode::Train) {
        output.host->gradient = {1.0 / rung.ranks};
      } else if (rung.mode == Mode::Grad) {
        std::string name = concatenate("grad.output.", index);
        output.host->gradient = trace.random(name, output.dtype, std::ssize(output.host->values));
        inputs[name] = hostTensor(output, output.host->gradient);
      }
    }
    trace.backward();
    for (const auto &[name, isParameter, tensor] : trace.arguments()) {
      noteType(tensor.dtype);
      if (rung.mode == Mode::Grad && isFloat(tensor.dtype))
        reference.results[concatenate(isParameter ? "grad.state." : "grad.input.", name)] =
            hostTensor(tensor, rounded(tensor.dtype, tensor.host->gradient));
      if (rung.mode == Mode::Train && isParameter) {
        Values &sum = gradients.try_emplace(name, tensor.host->values.size()).first->second;
        std::ranges::transform(sum, tensor.host->gradient, sum.begin(), std::plus());
      }
      (isParameter ? reference.weights : inputs)
          .try_emplace(name, hostTensor(tensor, std::move(tensor.host->values)));
    }
  }

  /// As torch.optim's SGD with momentum, or its AdamW.
  void update(const std::string &name, const HostTensor &initial, int step) {
    auto setting = [&](const char *key) { return train.hyperparameters.at(key); };
    Values &weights = options.parameters.try_emplace(name, initial.values).first->second;
    Values gradient = rounded(initial.dtype, gradients.at(name));
    auto &[first, second] =
        moments.try_emplace(name, Values(weights.size()), Values(weights.size())).first->second;
    double rate = setting("lr"), decay = setting("weight_decay");
    for (size_t i = 0; i < weights.size(); ++i) {
      if (train.optimizer == Optimizer::Sgd) {
        first[i] = setting("momentum") * first[i] + gradient[i] + decay * weights[i];
        weights[i] -= rate * first[i];
        continue;
      }
      double beta1 = setting("beta1"), beta2 = setting("beta2");
      first[i] = std::lerp(gradient[i], first[i], beta1);
      second[i] = std::lerp(gradient[i] * gradient[i], second[i], beta2);
      double deviation = std::sqrt(second[i] / (1 - std::pow(beta2, step))) + setting("eps");
      weights[i] -=
          rate * (decay * weights[i] + first[i] / (1 - std::pow(beta1, step)) / deviation);
    }
    for (Values *values : {&weights, &first, &second})
      *values = rounded(initial.dtype, *values);
    reference.results["state." + name] = {initial.dtype, initial.sizes, weights};
  }

  const Rung &rung;
  const TrainOptions &train;
  Trace::Options options;
  std::map<std::string, Values> gradients;
  std::map<std::string, std::pair<Values, Values>> moments;
  Reference reference;
};

} // namespace

Reference runOnHost(const Rung &rung, const TrainOptions &train, bool rounds) {
  return HostRun(rung, train, rounds).run();
}

} // namespace tcc::selftest
