// The object file, and the abi::Program that leads to all its tables.
#include "Entries.h"
#include "EntryPoints.h"
#include "Kernels.h"
#include "prim/Attributes.h"
#include "prim/Collective.h"
#include "tcc/Object/HostCode.h"
#include "tcc/Support/Error.h"
#include "tcc/Target/Machine.h"

#include "llvm/IR/Constants.h"
#include "llvm/TargetParser/Host.h"

#include <deque>

using llvm::Constant;

namespace tcc {
namespace {

using plan::Signature;

bool neverFaults(mlir::ModuleOp program) {
  return !program.walk([](kernel::CheckOp) { return mlir::WalkResult::interrupt(); })
              .wasInterrupted();
}

/// In the order in which abi::Program::evaluate takes them.
std::vector<std::string> symbolNames(const Signature &signature) {
  std::vector<std::string> names;
  names.reserve(signature.symbols.size() + 2 * signature.shards.size());
  for (const Signature::Symbol &symbol : signature.symbols)
    names.push_back(symbol.atom->name);
  for (int64_t elements : signature.shards) {
    prim::Shard shard = prim::shardOf(elements, 1);
    names.insert(names.end(), {shard.start.str(), shard.count.str()});
  }
  return names;
}

Record<abi::Program> describeProgram(Tables &tables, const Signature &signature,
                                     const DeviceCode &code, const HostOptions &options) {
  using abi::Program;
  KernelRecords kernels(tables, signature.program, code);
  StepWriter steps(tables, signature, kernels, options.allowTf32);
  prim::ReplicationAttr replication = prim::replicationAttribute.of(signature.program);

  auto port = [&](const Signature::Tensor &one) { return describePort(tables, signature, one); };
  auto entry = [&](const Signature::Entry &one) { return describeEntry(tables, steps, one); };
  auto symbol = [&](const Signature::Symbol &one) { return describeSymbol(tables, one); };
  auto setting = [&](prim::SettingAttr one) {
    return tables.record<abi::Setting>()
        .set(&abi::Setting::flag, one.getFlag().getValue())
        .set(&abi::Setting::value, one.getValue().getValue());
  };

  Record<Program> program = tables.record<Program>();
  program.set(&Program::magic, abi::magic)
      .set(&Program::version, abi::version)
      .set(&Program::kernels, kernels.kernels())
      .set(&Program::ports, tables.table<abi::Port>(signature.tensors, port))
      .set(&Program::entries, tables.table<abi::Entry>(signature.entries, entry))
      .set(&Program::guards, describeGuards(tables, signature))
      .set(&Program::name, options.name)
      .set(&Program::seed, options.seed)
      .set(&Program::symbols, tables.table<abi::Symbol>(signature.symbols, symbol))
      .set(&Program::modules, kernels.modules());
  steps.setTablesOf(program);
  program.set(&Program::shards, signature.shards)
      .set(&Program::fewestReplicas, replication ? replication.getFewestRanks() : 0)
      .set(&Program::cacheBytes, signature.cacheBytes())
      .set(&Program::isForCpu, code.isForCpu)
      .set(&Program::neverFaults, neverFaults(signature.program))
      .set(&Program::settings,
           tables.table<abi::Setting>(prim::settingsAttribute.of(signature.program), setting));
  if (prim::TuningAttr tuning = prim::tuningAttribute.of(signature.program))
    program.set(&Program::tunedDevice, tuning.getDevice().getValue())
        .set(&Program::tunedLibraries, tuning.getLibraries().getValue());
  // These come last, when every size has its slot.
  return program.set(&Program::slotCount, tables.slotCount())
      .set(&Program::evaluate, tables.evaluator(symbolNames(signature)));
}

Constant *defineConstant(llvm::Module &module, const llvm::Twine &name, Constant *value,
                         llvm::GlobalValue::LinkageTypes linkage) {
  return new llvm::GlobalVariable(module, value->getType(), /*isConstant=*/true, linkage, value,
                                  name);
}

} // namespace

std::string writeObject(llvm::ArrayRef<Compiled> programs, const HostOptions &options) {
  llvm::LLVMContext context;
  llvm::Module module(options.name, context);
  module.setPICLevel(llvm::PICLevel::BigPIC);
  auto machine = targetModule(module, llvm::sys::getProcessTriple(), "generic", "",
                              llvm::CodeGenOptLevel::None);

  auto define = [&](const Record<abi::Program> &record, const llvm::Twine &name,
                    llvm::GlobalValue::LinkageTypes linkage) {
    return defineConstant(module, name, llvm::ConstantStruct::getAnon(record.words()), linkage);
  };
  std::deque<Tables> tables; // Each program has its own slots.
  std::vector<Record<abi::Program>> records;
  for (const auto &[signature, code] : programs) {
    records.push_back(describeProgram(tables.emplace_back(module), signature, code, options));
    module.appendModuleInlineAsm(code.assembly);
    defineConstant(module, code.isForCpu ? abi::cpuCodeSymbol : abi::gpuCodeSymbol,
                   tables.back().integer(1), llvm::GlobalValue::WeakAnyLinkage);
  }
  Record<abi::Program> whole = records.front();
  if (records.size() == 2)
    whole.set(&abi::Program::forGpu, define(records[0], "", llvm::GlobalValue::PrivateLinkage))
        .set(&abi::Program::forCpu, define(records[1], "", llvm::GlobalValue::PrivateLinkage));
  Constant *program = define(whole, options.name + "_program", llvm::GlobalValue::ExternalLinkage);
  defineConstant(module, abi::libraryProgramSymbol, program, llvm::GlobalValue::WeakAnyLinkage);

  defineEntryPoints(module, options.name, programs.front().signature, program);
  return emitFile(*machine, module, llvm::CodeGenFileType::ObjectFile);
}

} // namespace tcc
