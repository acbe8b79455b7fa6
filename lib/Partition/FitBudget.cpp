// Searches for the lowest price of memory at which the program fits. Each try runs the rest of the
// pipeline on a copy, so the peak that it judges is the one that the object will have.
#include "prim/Attributes.h"
#include "tcc/Autodiff/Sweep.h"
#include "tcc/Partition/Passes.h"
#include "tcc/Partition/SavedValues.h"
#include "tcc/Plan/Duration.h"
#include "tcc/Plan/Signature.h"
#include "tcc/Support/Units.h"

#include <cmath>

using namespace mlir;

namespace tcc {

#define GEN_PASS_DEF_FITBUDGETPASS
#include "tcc/Partition/Passes.h.inc"

namespace {

// At the low price only a little more is recomputed than at 0; at the high one, all that can be.
constexpr double lowPrice = 0.125, middlePrice = 4, highPrice = 4096;
constexpr int bisections = 9;
constexpr int64_t mostBytes = int64_t(1) << 56;

/// Empty if every size has an upper bound.
std::string flagsToBoundSizes(const plan::Signature &signature) {
  std::string flags;
  for (const plan::Signature::Symbol &symbol : signature.symbols)
    if (symbol.atom->range.max == Interval::unbounded)
      flags += concatenate(" --max-size=", signature.qualifiedName(symbol.tensor), ":", symbol.dim,
                           "=N");
  return flags;
}

struct Trial {
  double price = 0;
  int64_t peak = 0;
  std::string parts;
  /// Only with offloading.
  double seconds = 0;
};

} // namespace

struct FitBudget : impl::FitBudgetPassBase<FitBudget> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    for (const OpPassManager &pipeline : rest)
      pipeline.getDependentDialects(registry);
  }

  void run(ModuleOp program) override {
    require(!rest.empty(), "tcc-fit-budget needs the option rest");
    Trial best = attempt(program, 0);
    int64_t unlimited = best.peak;
    if (offloads) {
      best = fastestThatFits(program, best);
    } else if (!fits(best) && !jointEntriesOf(program).empty()) {
      for (double price : {middlePrice, highPrice}) {
        if (Trial trial = attempt(program, price); trial.peak < best.peak)
          best = trial;
        if (fits(best)) {
          best = lowestThatFits(program, best);
          break;
        }
      }
    }
    if (budget > 0 && !fits(best))
      fail("the memory budget of ", formatBytes(budget), " cannot be met; the least that can is ",
           best.peak, " bytes (", formatBytes(best.peak), "): ", best.parts);
    if (best.price == 0)
      return;
    setPrice(program, best.price);
    prim::addNote(program,
                  offloads ? "some values are recomputed, in place of offloading them"
                           : concatenate("recomputation lowers the peak from ",
                                         formatBytes(unlimited), " to ", formatBytes(best.peak)));
  }

private:
  bool fits(const Trial &trial) const { return trial.peak <= budget; }

  static void setPrice(ModuleOp program, double price) {
    prim::memoryPriceAttribute.set(program, Builder(program).getF64FloatAttr(price));
  }

  Trial lowestThatFits(ModuleOp program, Trial fitting) {
    double tooLow = fitting.price > middlePrice ? middlePrice : lowPrice;
    // Within half a percent of the budget, a finer price has little left to gain.
    for (int round = 0; round < bisections && fitting.peak < budget - budget / 200; ++round) {
      Trial trial = attempt(program, std::sqrt(tooLow * fitting.price));
      if (fits(trial))
        fitting = trial;
      else
        tooLow = trial.price;
    }
    return fitting;
  }

  /// The plan offloads whatever is still too much, so most prices fit. They differ in how long
  /// the step computes, and how long it waits for the bus.
  Trial fastestThatFits(ModuleOp program, Trial best) {
    auto rank = [&](const Trial &trial) {
      return std::pair(std::max(trial.peak, budget.getValue()), trial.seconds);
    };
    for (double price : {lowPrice, 0.5, 1.0, 2.0, middlePrice, 16.0, highPrice})
      if (Trial trial = attempt(program, price); rank(trial) < rank(best))
        best = trial;
    return best;
  }

  Trial attempt(ModuleOp program, double price) {
    // Most prices save the same values as one that was tried.
    std::vector<const void *> saved;
    for (func::FuncOp joint : jointEntriesOf(program))
      for (const SavedValue &entry : chooseSavedValues(joint, price))
        saved.push_back(entry.value.getAsOpaquePointer());
    auto [known, isNew] = trials.try_emplace(std::move(saved));
    if (isNew)
      known->second = measure(program, price);
    Trial trial = known->second;
    trial.price = price;
    return trial;
  }

  Trial measure(ModuleOp program, double price) const {
    OwningOpRef<ModuleOp> copy = program.clone();
    setPrice(*copy, price);
    for (const OpPassManager &pipeline : rest) {
      PassManager passes(program.getContext());
      passes.enableVerifier(false);
      static_cast<OpPassManager &>(passes) = pipeline;
      require(succeeded(passes.run(*copy)), "cannot plan the program to measure its memory");
    }
    Trial trial{.price = price, .seconds = offloads ? plan::secondsOf(*copy) : 0};
    plan::Signature signature(*copy);
    std::string remedy = flagsToBoundSizes(signature);
    // `min` only compares plans, which it can do at the example's sizes.
    require(budget == 0 || remedy.empty(),
            "a memory budget must hold at the largest sizes, but some have no bound; add", remedy);
    for (const auto &[what, size] : signature.memoryParts()) {
      int64_t bytes = remedy.empty() ? size.range().max : size.hint();
      require(bytes < mostBytes, "at the largest sizes no device could hold the ", what.str(),
              "; lower them with --max-size=INPUT:DIM=N");
      trial.peak += bytes;
      if (bytes >= 1024)
        trial.parts +=
            concatenate(trial.parts.empty() ? "" : ", ", what.str(), " ", formatBytes(bytes));
    }
    return trial;
  }

  std::map<std::vector<const void *>, Trial> trials;
};

} // namespace tcc
