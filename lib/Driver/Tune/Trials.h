// Compiles and runs a model under one set of choices after another.
#pragma once

#include "tcc/Driver/Compile.h"
#include "tcc/Run/Trial.h"
#include "tcc/Target/Scratch.h"

namespace tcc {

/// As #prim.tunable.
struct Tunable {
  std::string key;
  std::vector<std::string> candidates;
  size_t chosen;
  std::vector<int64_t> steps;
};

/// From the key of a tunable to a candidate.
using Choices = std::map<std::string, std::string>;

struct Outcome : Trial {
  /// Of the steps that it affects, or else of all.
  double microsecondsOf(const Tunable &tunable) const;

  std::vector<Tunable> tunables;
};

class Trials {
public:
  /// Runs the model with the default choices. Throws if that fails.
  Trials(CompileOptions compile, RunOptions run, std::ostream &messages);

  /// Throws tcc::Error, with the reason, unless these choices give the results of the defaults.
  Outcome attempt(const Choices &choices, bool mustRepeat);

  const Outcome &plain() const { return byDefault; }
  const std::string &programHash() const { return hash; }

private:
  bool build(const Choices &choices, std::ostream &messages);
  Outcome run();

  Scratch scratch;
  CompileOptions options;
  TrialOptions trial;
  Outcome byDefault;
  std::string hash;
  double tolerance;
};

} // namespace tcc
