#include "SparseGradients.h"

#include "prim/Attributes.h"
#include "prim/Rewrite.h"
#include "prim/Sorting.h"
#include "tcc/Ops/DeviceValues.h"
#include "tcc/Support/Error.h"
#include "tcc/Train/Names.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc::train {
namespace {

/// Whether a row without a gradient stays as it is, and nothing else needs the gradient whole.
bool leavesOtherRows(const TrainOptions &options) {
  return builtInRule(options).state.empty() && !options.accumulate && !options.masterWeights &&
         !options.parallel.isOn && !options.roundsStochastically &&
         !options.hyperparameters.contains("ema_decay");
}

ScatterOp asFewRows(Value gradient) {
  // The rows are read, copied and written, where a whole table would be read and written once.
  constexpr int64_t rowsPerIndex = 4;
  auto scatter = gradient.getDefiningOp<ScatterOp>();
  std::optional<Scalar> base = scatter ? constantOf(scatter.getBase()) : std::nullopt;
  if (!base || base->toDouble() != 0 || !scatter.getAdd() || scatter.getAxis() != 0 ||
      scatter.getType().getNumElements() == 0)
    return {};
  Expr count = scatter.getIndices().getType().getNumElements();
  bool isFew = count != 0 && !ops::dependsOnData(count) &&
               count.hint() <= scatter.getType().getSizes().front().hint() / rowsPerIndex;
  return isFew ? scatter : ScatterOp();
}

} // namespace

void returnSparseGradients(func::FuncOp function, const TrainOptions &options) {
  if (!leavesOtherRows(options))
    return;
  Operation *exit = function.front().getTerminator();
  Ports ports = portsOf(function);
  SmallVector<Port> results = ports.results;
  for (auto [index, port] : llvm::enumerate(ports.results)) {
    ScatterOp scatter = port.role == Role::Gradient && port.of == Role::Parameter
                            ? asFewRows(exit->getOperand(index))
                            : ScatterOp();
    auto changesIt = [&](const Port &other) {
      return other.role == Role::Update && other.name == port.name;
    };
    if (!scatter || llvm::any_of(ports.results, changesIt))
      continue;
    prim::Builder b(scatter.getLoc(), scatter);
    auto [rows, sums] = sumBySlice(b, scatter);
    exit->setOperand(index, sums.value());
    exit->insertOperands(exit->getNumOperands(), rows.value());
    results.push_back(gradientRowsPort(port.name));
    addNote(function->getParentOfType<ModuleOp>(),
            "without weight decay, a step touches only the rows of " + port.name +
                " that the batch names");
  }
  setPorts(function, ports.arguments, results);
  eraseDeadOps(function.front());
}

Tensor updateRows(const OptimizerRule &rule, const UpdateForm &form, const StepScalars &scalars,
                  Tensor table, Tensor rows, Tensor gradient, bool decaysAtFirst) {
  prim::Builder &b = table.builder();
  Shape origin(table.rank(), 0);
  Tensor changed =
      materialize(updateParameter(rule, form, scalars, gradient, gather(table, rows, 0)).front());
  if (form.decays) {
    Tensor decayed = updateParameter(rule, form, scalars, fullLike(table, 0), table).front();
    Tensor decays = notEqual(b.use(scalars.hyperparameters.byName.at("weight_decay").value()), 0);
    table = updateSlice(table, decayed, origin, convert(decays, DType::I64) - 1);
    table.value().getDefiningOp<UpdateSliceOp>().setSeldom(!decaysAtFirst);
  }
  return updateSlice(table, changed, origin, rows);
}

} // namespace tcc::train
