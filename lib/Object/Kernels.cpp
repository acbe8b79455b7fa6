#include "Kernels.h"

#include "kernel/Kernel.h"
#include "kernel/Variant.h"

namespace tcc {

KernelRecords::KernelRecords(Tables &tables, mlir::ModuleOp program, const DeviceCode &code)
    : tables(tables), program(program), code(code), symbols(program) {
  for (const DeviceModule &module : code.modules) {
    for (const std::string &name : module.kernels) {
      auto kernel = symbols.lookup<kernel::FuncOp>(name);
      if (code.isForCpu) {
        const KernelTasks &tasks = code.tasks.at(name);
        callees.try_emplace(name, Callee{callees.size(), tables.size(tasks.count),
                                         tables.size(tasks.cycles),
                                         tables.table<abi::Size>(kernel.getSizeSymbols())});
        continue;
      }
      std::optional<kernel::Variant> variant = kernel::Variant::of(kernel);
      callees.try_emplace(
          name,
          Callee{callees.size(), tables.size(kernel::inProgramSizes(kernel, kernel.getNumBlocks())),
                 kernel.getNumThreads(),
                 tables.table<abi::Size>(variant ? variant->arguments
                                                 : Shape(kernel.getSizeSymbols()))});
    }
  }
}

Record<abi::Table<abi::Kernel>> KernelRecords::kernels() {
  llvm::StringMap<std::vector<Record<abi::Variant>>> variants;
  for (auto kernel : program.getOps<kernel::FuncOp>()) {
    if (std::optional<kernel::Variant> variant = kernel::Variant::of(kernel)) {
      const Callee &callee = callees.at(kernel.getSymName());
      variants[variant->general.getValue()].push_back(
          tables.record<abi::Variant>()
              .set(&abi::Variant::conditions, variant->conditions)
              .set(&abi::Variant::kernel, callee.index)
              .set(&abi::Variant::grid, callee.grid)
              .set(&abi::Variant::sizes, callee.sizes));
    }
  }
  std::vector<Record<abi::Kernel>> rows;
  for (auto [index, module] : llvm::enumerate(code.modules)) {
    for (const std::string &name : module.kernels) {
      auto kernel = symbols.lookup<kernel::FuncOp>(name);
      rows.push_back(
          tables.record<abi::Kernel>()
              .set(&abi::Kernel::name, name)
              .set(&abi::Kernel::module, index)
              .set(&abi::Kernel::usesControl, kernel.usesControl())
              .set(&abi::Kernel::sharedBytes, code.isForCpu ? code.tasks.at(name).scratchBytes
                                                            : kernel.getDynamicSharedBytes())
              .set(&abi::Kernel::variants, variants[name])
              .set(&abi::Kernel::startsEarly, kernel::startsEarlyAttribute.isOn(kernel)));
    }
  }
  return tables.table<abi::Kernel>(rows);
}

Record<abi::Table<abi::Module>> KernelRecords::modules() {
  return tables.table<abi::Module>(code.modules, [&](const DeviceModule &module) {
    auto images = tables.table<abi::Image>(module.images, [&](const DeviceModule::Image &image) {
      return tables.record<abi::Image>()
          .set(&abi::Image::kind, image.kind)
          .set(&abi::Image::arch, image.arch)
          .set(&abi::Image::archSpecific, image.archSpecific)
          .set(&abi::Image::data, tables.blob(image.bytes, llvm::Align(8)))
          .set(&abi::Image::bytes, image.bytes.size())
          .set(
              &abi::Image::functions,
              tables.table<abi::CpuKernel>(
                  image.functions, [&](llvm::StringRef symbol) { return tables.external(symbol); }))
          .set(&abi::Image::isSanitized, image.isSanitized);
    });
    return tables.record<abi::Module>().set(&abi::Module::images, images);
  });
}

Record<abi::Launch> KernelRecords::launchOf(llvm::StringRef kernel) const {
  const Callee &callee = callees.at(kernel);
  return tables.record<abi::Launch>()
      .set(&abi::Launch::kernel, callee.index)
      .set(&abi::Launch::grid, callee.grid)
      .set(&abi::Launch::block, callee.block)
      .set(&abi::Launch::sizes, callee.sizes);
}

} // namespace tcc
