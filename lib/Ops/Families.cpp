#include "Families.h"

namespace tcc::ops {

OpTable OpTable::standard() {
  OpTable ops;
  addViews(ops);
  addCopies(ops);
  addAssertions(ops);
  addActivations(ops);
  addArithmetic(ops);
  addAttention(ops);
  addBackward(ops);
  addEinsum(ops);
  addFactories(ops);
  addIndexing(ops);
  addJoining(ops);
  addLogic(ops);
  addLosses(ops);
  addNorms(ops);
  addProducts(ops);
  addRandom(ops);
  addReductions(ops);
  addSelection(ops);
  addUnaryMaths(ops);
  addAlgebra(ops);
  addArrangements(ops);
  addBessel(ops);
  addFloatParts(ops);
  addGamma(ops);
  addSpecial(ops);
  addGridSampling(ops);
  addInterpolation(ops);
  addNormGradients(ops);
  addPatches(ops);
  addPooling(ops);
  addRecurrent(ops);
  addDiagonals(ops);
  addDistances(ops);
  addDistributions(ops);
  addEmbeddings(ops);
  addMarginLosses(ops);
  addOrdering(ops);
  addScans(ops);
  addScattering(ops);
  addSearching(ops);
  addStatistics(ops);
  return ops;
}

} // namespace tcc::ops
