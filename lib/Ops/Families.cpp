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
  addConvolutions(ops);
  addDataDependent(ops);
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
  addScalars(ops);
  addSelection(ops);
  addUnaryMaths(ops);
  return ops;
}

} // namespace tcc::ops
