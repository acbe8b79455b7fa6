// Projections of one input by weights of one shape, such as those of query, key and value.
// They run as one strided batch if their weights lie side by side, as the runtime puts them, and
// their results at even steps. Nothing is copied, and each result keeps a life of its own.
#pragma once

#include "plan/Plan.h"

namespace tcc::plan {

/// Makes near projections neighbours, in a function of fused steps.
void gatherProjections(mlir::func::FuncOp entry);

/// Marks the projections that can share a call, once every buffer has its place.
void batchProjections(mlir::ModuleOp program);

} // namespace tcc::plan
