#include "Lowering.h"
#include "prim/Marks.h"

using namespace mlir;

namespace tcc::calls {
namespace {

struct CollectiveLowering final : LoweringOf<prim::CollectiveOp> {
  using LoweringOf::LoweringOf;

  const char *whyUnfused() override { return "a collective is a library call"; }

  void lower(fusion::CallBuilder &b) override {
    auto call =
        kernel::CollectiveOp::create(b, getLoc(), b.bufferType(getResult()), b.inputsOf(*this),
                                     getKind(), getReduction(), getRoot(), getRanks());
    if (Attribute number = getOperation()->removeAttr(prim::awaitedAttribute))
      call->setAttr(prim::awaitedAttribute, number);
    b.replace(getResult(), call.getResult(0));
  }
};

} // namespace

void attachCollective(MLIRContext &context) { attachLowering<CollectiveLowering>(context); }

} // namespace tcc::calls
