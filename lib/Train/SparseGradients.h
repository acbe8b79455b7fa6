// Plain SGD changes only the rows of an embedding that the batch names, unless it decays them all.
#pragma once

#include "ParameterUpdate.h"

namespace tcc::train {

/// Where the options allow, replaces each gradient that is a few rows of a table by those rows, and
/// returns their numbers beside it.
void returnSparseGradients(mlir::func::FuncOp function, const TrainOptions &options);

/// The table after a step with such a gradient. `decaysAtFirst` says what the report counts.
prim::Tensor updateRows(const OptimizerRule &rule, const UpdateForm &form,
                        const StepScalars &scalars, prim::Tensor table, prim::Tensor rows,
                        prim::Tensor gradient, bool decaysAtFirst);

} // namespace tcc::train
