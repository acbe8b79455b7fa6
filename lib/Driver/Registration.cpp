#include "tcc/Driver/Registration.h"

#include "plan/Plan.h"
#include "tcc/Driver/Pipeline.h"
#include "tcc/FakeProp/Passes.h"
#include "tcc/Plan/Passes.h"
#include "tcc/Target/Cuda/DeviceCode.h"
#include "tcc/Target/Cuda/Variants.h"

#include "mlir/Transforms/Passes.h"

namespace tcc {

void registerDialects(mlir::DialectRegistry &registry) {
  registerFrontEndDialects(registry);
  registry.insert<mlir::func::FuncDialect, prim::PrimDialect, kernel::KernelDialect,
                  plan::PlanDialect>();
  registerTargetDialects(registry);
}

void registerPasses() {
  mlir::registerCanonicalizerPass();
  mlir::registerCSEPass();
  registerFrontEndPasses();
  registerMiddlePasses();
  registerPlanPasses();
  mlir::registerPass(createAddVariantsPass);
}

} // namespace tcc
