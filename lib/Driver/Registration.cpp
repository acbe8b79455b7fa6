#include "tcc/Driver/Registration.h"

#include "plan/Plan.h"
#include "tcc/Autodiff/Passes.h"
#include "tcc/Distributed/Passes.h"
#include "tcc/FakeProp/Passes.h"
#include "tcc/Fusion/Passes.h"
#include "tcc/Partition/Passes.h"
#include "tcc/Plan/Passes.h"
#include "tcc/Target/Calls.h"
#include "tcc/Target/Cpu/CpuTarget.h"
#include "tcc/Target/Cpu/Passes.h"
#include "tcc/Target/Cuda/CudaTarget.h"
#include "tcc/Target/Cuda/Passes.h"
#include "tcc/Train/Passes.h"
#include "tcc/Transforms/Passes.h"

#include "mlir/Transforms/Passes.h"

namespace tcc {

void registerDialects(mlir::DialectRegistry &registry) {
  registerFrontEndDialects(registry);
  registry.insert<mlir::func::FuncDialect, prim::PrimDialect, kernel::KernelDialect,
                  plan::PlanDialect>();
  registry.addExtension(+[](mlir::MLIRContext *context, prim::PrimDialect *dialect) {
    dialect->addInterface<prim::KnownTargets>(std::vector{&cudaTarget(), &cpuTarget()},
                                              cudaTarget().describe(context, {}));
  });
  registerTargetDialects(registry);
  registerCalls(registry);
}

void registerPasses() {
  mlir::registerCanonicalizerPass();
  mlir::registerCSEPass();
  registerFakePropPasses();
  registerTransformsPasses();
  registerAutodiffPasses();
  registerPartitionPasses();
  registerTrainPasses();
  registerDistributedPasses();
  registerFusionPasses();
  registerPlanPasses();
  registerCudaPasses();
  registerCpuPasses();
}

} // namespace tcc
