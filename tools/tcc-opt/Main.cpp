#include "tcc/Driver/Registration.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  tcc::registerDialects(registry);
  tcc::registerPasses();
  tcc::registerPipelines();
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "Runs passes of tcc\n", registry));
}
