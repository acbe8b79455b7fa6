#include "Sample.h"

#include <bit>

namespace tcc::test {

Tables trainingModel() {
  enum Ports : uint8_t {
    X,
    Ids,
    Ticks,
    Weight,
    Mix,
    Seen,
    Random,
    Steps,
    Gradient,
    Lr,
    Loss,
    Rate
  };
  using enum abi::StepKind;
  Tables t;
  auto startingAt = [](double value, abi::Port port) {
    port.initial = std::bit_cast<uint64_t>(value);
    return port;
  };
  constexpr int updated = TCC_PORT_UPDATED;
  abi::Port weight =
      t.port(TCC_ROLE_PARAMETER, "weight", TCC_F32, {2, 2}, updated | TCC_PORT_REQUIRES_GRAD);
  weight.aliases = t.keep<const char *>({"head"});
  t.program.ports = t.keep<abi::Port>({
      t.port(TCC_ROLE_INPUT, "x", TCC_F32, {1, 2}),
      t.port(TCC_ROLE_INPUT, "ids", TCC_I64, {1}),
      t.port(TCC_ROLE_INPUT, "ticks", TCC_I64, {}, updated),
      weight,
      t.port(TCC_ROLE_CONSTANT, "mix", TCC_F32, {2, 2}),
      t.port(TCC_ROLE_BUFFER, "seen", TCC_I64, {}, updated | TCC_PORT_NOT_PERSISTENT),
      t.port(TCC_ROLE_RANDOM, "random", TCC_I64, {2}, updated),
      t.port(TCC_ROLE_OPTIMIZER, "optimizer.step", TCC_I64, {}, updated),
      t.port(TCC_ROLE_OPTIMIZER, "optimizer.gradient.weight", TCC_F32, {2, 2}, updated),
      startingAt(0.1, t.port(TCC_ROLE_HYPERPARAMETER, "lr", TCC_F64, {})),
      t.output(0, "loss", TCC_F32, {}),
      t.output(3, "rate", TCC_F64, {}),
      startingAt(0.9, t.port(TCC_ROLE_HYPERPARAMETER, "beta1", TCC_F64, {})),
      startingAt(1.5, t.port(TCC_ROLE_OPTIMIZER, "optimizer.scales", TCC_BF16, {2, 3})),
      t.port(TCC_ROLE_BUFFER, "lr", TCC_F32, {}),
      t.port(TCC_ROLE_BUFFER, "optimizer.step", TCC_F32, {}),
  });

  auto count = [&](abi::Buffer counter) {
    return abi::Launch{Count, 1, 1, t.keep<abi::Buffer>({counter}), {}};
  };
  t.program.launches = t.keep<abi::Launch>({
      {Pick, 1, 32, t.keep<abi::Buffer>({inPort(Weight, 16), inPort(Ids, 8), inPort(Loss, 4)}),
       t.keep<abi::Size>({1})},
      count(inPort(Ticks, 8)),
      count(inPort(Steps, 8)),
      count({abi::Space::Port, Random, 8, 8}),
      count(inPort(Seen, 8)),
  });
  auto addProduct = [](abi::Size depth, abi::Matrix a, abi::Matrix b, abi::Buffer d) {
    return abi::Matmul{TCC_F32, TCC_F32, 0, 1, 2, 2, depth, a, b, d, {}, abi::none, 1};
  };
  abi::Buffer x = inPort(X, 8), gradient = inPort(Gradient, 16);
  t.program.matmuls = t.keep<abi::Matmul>({
      addProduct(1, {x, 0, 2, 0, 1}, {x, 0, 2, 0, 0}, gradient),
      addProduct(2, {gradient, 0, 2, 0, 0}, {inPort(Mix, 16), 0, 2, 0, 0}, inPort(Weight, 16)),
  });
  t.program.copies = t.keep<abi::Copy>({{inPort(Rate, 8), inPort(Lr, 8)}});

  auto arguments = t.keep<abi::Argument>({{X, 0}, {Ids, 0}, {Ticks, 1}, {Loss, 1}, {Rate, 1}});
  std::vector<abi::Step> accumulate = {{Launch, 0}, {Copy, 0}, {Matmul, 0}, {Launch, 1}};
  std::vector<abi::Step> step = accumulate;
  step.insert(step.end(), {{Matmul, 1}, {Launch, 2}, {Launch, 3}, {Launch, 4}});
  t.program.entries = t.keep<abi::Entry>(
      {{"step", arguments, t.keep(step)}, {"accumulate", arguments, t.keep(accumulate)}});
  t.program.settings = t.keep<abi::Setting>({{"--optimizer", "sgd"}});
  return t;
}

} // namespace tcc::test
