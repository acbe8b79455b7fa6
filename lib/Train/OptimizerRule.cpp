// As in PyTorch's fused optimizers, the scalars are worked out in f64 and the rest in at least f32.
#include "OptimizerRule.h"

using namespace tcc::prim;

namespace tcc::train {
namespace {

Weights adamW(const Weights &before, Tensor gradient, Tensor rate, const Hyperparameters &given,
              bool decays) {
  auto narrow = [&](Tensor scalar) { return convert(scalar, gradient.dtype()); };
  Tensor beta1 = given.byName.at("beta1"), beta2 = given.byName.at("beta2");
  Tensor first = fma(narrow(1 - beta1), gradient - before.state[0], before.state[0]);
  Tensor second = fma(narrow(1 - beta2) * gradient, gradient, narrow(beta2) * before.state[1]);
  Tensor deviation = fma(sqrt(second), narrow(1 / sqrt(1 - pow(beta2, given.step))),
                         narrow(given.byName.at("eps")));
  Tensor parameter = before.parameter;
  if (decays)
    parameter = narrow(1 - rate * given.byName.at("weight_decay")) * parameter;
  Tensor stepSize = narrow(rate / (1 - pow(beta1, given.step)));
  return {fma(-stepSize, first / deviation, parameter), {first, second}};
}

/// It has momentum if it has state.
template <bool Nesterov>
Weights sgd(const Weights &before, Tensor gradient, Tensor rate, const Hyperparameters &given,
            bool decays) {
  auto scalar = [&](const char *name) { return convert(given.byName.at(name), gradient.dtype()); };
  auto descend = [&](Tensor direction) {
    return fma(-convert(rate, gradient.dtype()), direction, before.parameter);
  };
  if (decays)
    gradient = fma(scalar("weight_decay"), before.parameter, gradient);
  if (before.state.empty())
    return {descend(gradient), {}};
  Tensor velocity = fma(scalar("momentum"), before.state[0], gradient);
  return {descend(Nesterov ? fma(scalar("momentum"), velocity, gradient) : velocity), {velocity}};
}

} // namespace

OptimizerRule builtInRule(const TrainOptions &options, const std::string &rate) {
  auto *update = options.optimizer == Optimizer::AdamW ? adamW
                 : options.nesterov                    ? sgd<true>
                                                       : sgd<false>;
  OptimizerRule rule;
  rule.update = [=](const Weights &before, Tensor gradient, const Hyperparameters &given,
                    bool decays) {
    return update(before, gradient, given.byName.at(rate), given, decays);
  };
  if (options.optimizer == Optimizer::AdamW) {
    rule.hyperparameters = {
        {rate, 1e-3}, {"beta1", 0.9}, {"beta2", 0.999}, {"eps", 1e-8}, {"weight_decay", 1e-2}};
    rule.state = {{.name = "exp_avg"}, {.name = "exp_avg_sq"}};
    return rule;
  }
  rule.hyperparameters = {{rate, 1e-3}, {"weight_decay", 0}};
  if (options.hyperparameters.contains("momentum")) {
    rule.hyperparameters.push_back({"momentum", 0});
    rule.state.push_back({.name = "momentum_buffer"});
  }
  return rule;
}

} // namespace tcc::train
