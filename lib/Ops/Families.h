// Each family of ATen ops is one source file. OpTable::standard, in Families.cpp, adds them all.
#pragma once

#include "tcc/Ops/OpTable.h"

namespace tcc::ops {

void addViews(OpTable &ops);
void addCopies(OpTable &ops);
void addAssertions(OpTable &ops);

void addActivations(OpTable &ops);
void addArithmetic(OpTable &ops);
void addAttention(OpTable &ops);
void addConvolutions(OpTable &ops);
void addDataDependent(OpTable &ops);
void addEinsum(OpTable &ops);
void addFactories(OpTable &ops);
void addIndexing(OpTable &ops);
void addJoining(OpTable &ops);
void addLogic(OpTable &ops);
void addLosses(OpTable &ops);
void addNorms(OpTable &ops);
void addProducts(OpTable &ops);
void addRandom(OpTable &ops);
void addReductions(OpTable &ops);
void addScalars(OpTable &ops);
void addSelection(OpTable &ops);
void addUnaryMaths(OpTable &ops);

} // namespace tcc::ops
