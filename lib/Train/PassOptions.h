// Between TrainOptions and the flat options that Passes.td gives a pass, which can be printed.
#pragma once

#include "tcc/Support/Error.h"
#include "tcc/Train/Options.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

namespace tcc::train {

inline double parseReal(llvm::StringRef text) {
  double value = 0;
  require(llvm::to_float(text, value), "'", text.str(), "' is not a number");
  return value;
}

/// With the 17 digits that tell any two doubles apart.
inline std::string printReal(double value) { return llvm::formatv("{0:e16}", value); }

template <typename Pass> TrainOptions trainOptionsOf(const Pass &pass) {
  TrainOptions options{.optimizer = pass.optimizer,
                       .rateGlobs = {pass.rateGlobs.begin(), pass.rateGlobs.end()},
                       .nesterov = pass.nesterov,
                       .noDecay = {pass.noDecay.begin(), pass.noDecay.end()},
                       .accumulate = pass.accumulate,
                       .batchWeight = {pass.weighBy, pass.denominator},
                       .stateType = pass.stateType,
                       .roundsStochastically = pass.roundsStochastically,
                       .masterWeights = pass.masterWeights,
                       .keepOutputs = {pass.keptOutputs.begin(), pass.keptOutputs.end()},
                       .parallel = {pass.dataParallel, pass.shardsOptimizer, pass.shardsParameters,
                                    pass.fewestRanks}};
  for (llvm::StringRef entry : pass.hyperparameters) {
    auto [name, value] = entry.rsplit(':');
    options.hyperparameters[name.str()] = parseReal(value);
  }
  if (!pass.lossScale.empty())
    options.lossScale = parseReal(pass.lossScale);
  return options;
}

template <typename Flat> Flat flatten(const TrainOptions &options) {
  Flat flat{.weighBy = options.batchWeight.kind,
            .denominator = options.batchWeight.number,
            .optimizer = options.optimizer,
            .nesterov = options.nesterov,
            .noDecay = llvm::to_vector(options.noDecay),
            .accumulate = options.accumulate,
            .rateGlobs = llvm::to_vector(options.rateGlobs),
            .stateType = options.stateType,
            .roundsStochastically = options.roundsStochastically,
            .masterWeights = options.masterWeights,
            .lossScale = options.lossScale ? printReal(*options.lossScale) : "",
            .keptOutputs = llvm::to_vector(options.keepOutputs),
            .dataParallel = options.parallel.isOn,
            .shardsOptimizer = options.parallel.shardsOptimizer,
            .shardsParameters = options.parallel.shardsParameters,
            .fewestRanks = options.parallel.fewestRanks};
  for (const auto &[name, value] : options.hyperparameters)
    flat.hyperparameters.push_back(name + ":" + printReal(value));
  return flat;
}

} // namespace tcc::train
