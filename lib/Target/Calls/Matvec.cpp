// A matvec is one launch, whose epilogue adds the biases and rounds.
#include "Lowering.h"
#include "plan/Plan.h"
#include "tcc/Analysis/Layout.h"
#include "tcc/Fusion/KernelWriter.h"

#include <numeric>

using namespace mlir;
using namespace tcc::prim;

namespace tcc::calls {
namespace {

struct MatvecLowering final : LoweringOf<MatvecOp> {
  using LoweringOf::LoweringOf;

  const char *whyUnfused() override { return "a matrix-vector product is a kernel of its own"; }

  void lower(fusion::CallBuilder &b) override {
    ShapeRef left = getLhs().getType().getSizes();
    SmallVector<Value> results(getProducts());
    SmallVector<int64_t> outputs;
    int64_t units = 0;
    for (Value result : results)
      units = std::gcd(units, outputs.emplace_back(typeOf(result).getSizes()[1].hint()));

    fusion::KernelWriter writer(b.getContext(), results);
    kernel::SpaceOp epilogue = writer.addSpace(kernel::Kind::Loop, left[0] * units, 1, 1);
    ImplicitLocOpBuilder inside(b.getUnknownLoc(), epilogue.getOperation());
    Value rows = writer.bufferFor(bufferOf(getLhs()));
    auto weights = llvm::map_to_vector(
        getWeights(), [&](Value weight) { return writer.bufferFor(bufferOf(weight)); });
    kernel::MatvecOp::create(inside, /*staged=*/Type(), rows, weights, left[0].hint(),
                             left[1].hint(), outputs, getBits());
    inside.setInsertionPointToEnd(epilogue.getBody());
    writeEpilogue(inside, writer, units);

    Expr bytes = plan::bytesOf(getOperands()) + plan::bytesOf(results);
    auto inputs = llvm::map_to_vector(writer.inputs(), [&](Value v) { return b.lowered(v); });
    b.replaceResults(
        *this, kernel::LaunchOp::create(
                   b, getLoc(), b.bufferTypesOf(*this), b.kernels.add(writer.finish(bytes)), inputs,
                   b.getStrArrayAttr(SmallVector<StringRef>(results.size(), whyUnfused()))));
  }

private:
  Value biasOf(OpResult result) {
    const int64_t *found = llvm::find(getBiased(), result.getResultNumber());
    return found == getBiased().end() ? Value()
                                      : bufferOf(getBiases()[found - getBiased().begin()]);
  }

  void writeEpilogue(ImplicitLocOpBuilder &b, fusion::KernelWriter &writer, int64_t units) {
    auto scalarOf = [&](Value tensor) {
      return scalarType(b.getContext(), typeOf(tensor).getDtype());
    };
    auto map = [&](const Expr &e) { return ExprAttr::get(b.getContext(), e); };
    Expr position = Expr::symbol("i");
    bool hasOneRow = getLhs().getType().getSizes()[0] == 1;
    Expr unit = hasOneRow ? position : mod(position, units);
    Expr row = hasOneRow ? 0 : floorDiv(position, units);
    int64_t number = 0;
    for (OpResult result : getProducts()) {
      int64_t outputs = typeOf(result).getSizes()[1].hint();
      for (int64_t first = 0; first < outputs; first += units) {
        Value total = kernel::ProductOp::create(b, b.getF32Type(), number++);
        if (Value bias = biasOf(result)) {
          Value addend = kernel::LoadOp::create(b, scalarOf(bias), writer.bufferFor(bias),
                                                map(first + unit), ExprsAttr(), ValueRange());
          if (!addend.getType().isF32())
            addend = arith::ExtFOp::create(b, b.getF32Type(), addend);
          total = arith::AddFOp::create(b, total, addend);
        }
        if (!scalarOf(result).isF32())
          total = arith::TruncFOp::create(b, scalarOf(result), total);
        kernel::StoreOp::create(b, total, writer.bufferFor(result),
                                map(position + row * (outputs - units) + first), ExprsAttr(),
                                ValueRange());
      }
    }
  }
};

} // namespace

void attachMatvec(MLIRContext &context) { attachLowering<MatvecLowering>(context); }

} // namespace tcc::calls
