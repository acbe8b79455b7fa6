#include "CustomTables.h"
#include "EntryPoints.h"
#include "Tables.h"
#include "kernel/AttentionTiling.h"
#include "kernel/Variant.h"
#include "prim/Collective.h"
#include "prim/Convolution.h"
#include "prim/Guards.h"
#include "prim/Locations.h"
#include "prim/Settings.h"
#include "prim/UntoldTies.h"
#include "tcc/Object/HostCode.h"
#include "tcc/Support/Error.h"
#include "tcc/Target/Machine.h"

#include "llvm/Support/Path.h"
#include "llvm/TargetParser/Host.h"

using llvm::Constant;
using llvm::StringRef;

namespace tcc {
namespace {

using plan::Signature;
using prim::Role;

tcc_role abiRoleOf(Role role) {
  switch (role) {
  case Role::Input:
    return TCC_ROLE_INPUT;
  case Role::Parameter:
    return TCC_ROLE_PARAMETER;
  case Role::Buffer:
    return TCC_ROLE_BUFFER;
  case Role::Constant:
    return TCC_ROLE_CONSTANT;
  case Role::Random:
    return TCC_ROLE_RANDOM;
  case Role::Output:
    return TCC_ROLE_OUTPUT;
  case Role::OutputGradient:
    return TCC_ROLE_OUTPUT_GRADIENT;
  case Role::Gradient:
    return TCC_ROLE_GRADIENT;
  case Role::Optimizer:
    return TCC_ROLE_OPTIMIZER;
  case Role::Hyperparameter:
    return TCC_ROLE_HYPERPARAMETER;
  case Role::Update:
  case Role::Saved:
  case Role::Hidden:
    break;
  }
  llvm_unreachable("a signature has no such tensor");
}

template <typename T> constexpr int64_t word(T value) { return static_cast<int64_t>(value); }

// The IR's numbers go into objects as they are, and stored objects fix the runtime's.
#define TCC_SAME(NAME) static_assert(word(prim::NAME) == word(abi::NAME))
TCC_SAME(ConvolutionRole::Input);
TCC_SAME(ConvolutionRole::Weight);
TCC_SAME(ConvolutionRole::Output);
TCC_SAME(CollectiveKind::AllReduce);
TCC_SAME(CollectiveKind::AllGather);
TCC_SAME(CollectiveKind::ReduceScatter);
TCC_SAME(CollectiveKind::Broadcast);
TCC_SAME(CollectiveKind::AllToAll);
TCC_SAME(CollectiveKind::ReduceShares);
TCC_SAME(CollectiveKind::GatherShares);
TCC_SAME(RankReduction::Sum);
TCC_SAME(RankReduction::Prod);
TCC_SAME(RankReduction::Max);
TCC_SAME(RankReduction::Min);
TCC_SAME(RankReduction::Mean);
#undef TCC_SAME

/// Describes the plan in an abi::Program.
class ProgramBuilder {
public:
  ProgramBuilder(llvm::Module &module, const Signature &signature, const DeviceCode &code)
      : tables(module), signature(signature), code(code), kernels(signature.program) {}

  Constant *build(const HostOptions &options) {
    allowTf32 = options.allowTf32;
    Constant *kernelTable = describeKernels();
    Constant *ports = tables.table<abi::Port>(signature.tensors, [&](auto &t) { return port(t); });
    Constant *entries =
        tables.table<abi::Entry>(signature.entries, [&](auto &e) { return entry(e); });
    plan::MemoryOp memory = signature.memory;
    abi::Size saved = tables.size(memory.getSaved());
    abi::Size workspace = tables.size(memory.getWorkspace());
    abi::Size libraryOffset = tables.size(memory.getTemporaries());
    abi::Size libraryBytes = tables.size(memory.getLibrary());
    Constant *guards =
        tables.table<abi::Guard>(prim::guardsOf(signature.program), [&](const prim::Guard &guard) {
          return tables.record<abi::Guard>({tables.size(guard.holds), tables.string(guard.rule)});
        });

    std::optional<prim::Replication> replication = prim::Replication::of(signature.program);

    // Every size has its slot by now.
    return tables.record<abi::Program>(
        {abi::magic,
         abi::version,
         tables.string(options.name),
         word(options.seed),
         tables.table<abi::Symbol>(signature.symbols, [&](auto &s) { return symbol(s); }),
         guards,
         tables.slotCount(),
         tables.evaluator(symbolNames()),
         saved,
         workspace,
         libraryOffset,
         libraryBytes,
         ports,
         entries,
         tables.table<abi::Module>(code.modules, [&](auto &m) { return images(m); }),
         kernelTable,
         tables.table<abi::Launch>(launches),
         tables.table<abi::Matmul>(matmuls),
         tables.table<abi::Copy>(copies),
         tables.table<abi::Convolution>(convolutions),
         tables.table<abi::CustomCall>(customCalls),
         tables.table<abi::Jump>(jumps),
         tables.table<abi::Collective>(collectives),
         tables.table<int64_t>(signature.shares, [](int64_t elements) { return elements; }),
         replication ? replication->fewestRanks : 0,
         word(neverFaults()),
         tables.table<abi::Setting>(settingsOf(signature.program), [&](mlir::NamedAttribute one) {
           auto value = llvm::dyn_cast<mlir::StringAttr>(one.getValue());
           require(value != nullptr, "each setting must be a string");
           return tables.record<abi::Setting>({tables.string(one.getName()), tables.string(value)});
         })});
  }

private:
  bool neverFaults() const {
    mlir::ModuleOp module = signature.program;
    return !module.walk([](kernel::CheckOp) { return mlir::WalkResult::interrupt(); })
                .wasInterrupted();
  }

  /// What all launches of a kernel have in common.
  struct Callee {
    int64_t index;
    abi::Size grid;
    int64_t block;
    Constant *sizes;
  };

  /// In the order in which abi::Program::evaluate takes them.
  std::vector<std::string> symbolNames() const {
    std::vector<std::string> names;
    names.reserve(signature.symbols.size() + 2 * signature.shares.size());
    for (const Signature::Symbol &symbol : signature.symbols)
      names.push_back(symbol.atom->name);
    for (int64_t elements : signature.shares) {
      prim::Share share = prim::shareOf(elements, 1);
      names.insert(names.end(), {share.start.str(), share.count.str()});
    }
    return names;
  }

  Constant *describeKernels() {
    for (const DeviceModule &module : code.modules) {
      for (const std::string &name : module.kernels) {
        auto kernel = kernels.lookup<kernel::FuncOp>(name);
        std::optional<kernel::Variant> variant = kernel::Variant::of(kernel);
        callees.try_emplace(
            name,
            Callee{word(callees.size()),
                   tables.size(kernel::inProgramSizes(kernel, kernel.getNumBlocks())),
                   kernel.getNumThreads(),
                   tables.sizes(variant ? variant->arguments : Shape(kernel.getSizeSymbols()))});
      }
    }
    llvm::StringMap<Tables::Rows> variants;
    for (auto kernel : mlir::ModuleOp(signature.program).getOps<kernel::FuncOp>()) {
      if (std::optional<kernel::Variant> variant = kernel::Variant::of(kernel)) {
        const Callee &callee = callees.at(kernel.getSymName());
        variants[variant->general.getValue()].push_back(tables.record<abi::Variant>(
            {tables.sizes(variant->conditions), callee.index, callee.grid, callee.sizes}));
      }
    }
    Tables::Rows rows;
    for (auto [index, module] : llvm::enumerate(code.modules)) {
      for (const std::string &name : module.kernels) {
        auto kernel = kernels.lookup<kernel::FuncOp>(name);
        rows.push_back(tables.record<abi::Kernel>({tables.string(name), word(index),
                                                   word(kernel.usesControl()),
                                                   word(kernel::dynamicSharedBytes(kernel)),
                                                   tables.table<abi::Variant>(variants[name])}));
      }
    }
    return tables.table<abi::Kernel>(rows);
  }

  Constant *images(const DeviceModule &module) {
    auto image = [&](abi::ImageKind kind, Arch arch, StringRef data, size_t bytes) {
      return tables.record<abi::Image>({word(kind), word(arch.number), word(arch.specific),
                                        tables.blob(data, llvm::Align(8)), word(bytes)});
    };
    Tables::Rows rows;
    for (const auto &[arch, bytes] : module.cubins)
      rows.push_back(image(abi::ImageKind::Cubin, arch, bytes, bytes.size()));
    rows.push_back(image(abi::ImageKind::Ptx, code.ptxArch, module.ptx, module.ptx.size() + 1));
    return tables.record<abi::Module>({tables.table<abi::Image>(rows)});
  }

  Constant *symbol(const Signature::Symbol &symbol) {
    const Atom &atom = *symbol.atom;
    return tables.record<abi::Symbol>({tables.string(atom.name), atom.range.min, atom.range.max,
                                       atom.divisor, word(symbol.tensor), symbol.dim, symbol.scale,
                                       symbol.offset});
  }

  bool mayBeTied(const Signature::Tensor &tensor) const {
    return signature.program->hasAttr(untoldTiesAttribute) &&
           (signature.trains() || signature.hasBackward()) &&
           tensor.port.role == prim::Role::Parameter && tensor.port.requiresGrad &&
           tensor.type.getSizes().size() >= 2;
  }

  Constant *port(const Signature::Tensor &tensor) {
    int64_t flags = (tensor.port.requiresGrad ? TCC_PORT_REQUIRES_GRAD : 0) |
                    (tensor.updated ? TCC_PORT_UPDATED : 0) |
                    (tensor.port.persistent ? 0 : TCC_PORT_NOT_PERSISTENT) |
                    (tensor.port.meaning == prim::Meaning::Number ? TCC_PORT_NUMBER : 0) |
                    (tensor.port.meaning == prim::Meaning::Sizes ? TCC_PORT_SIZES : 0) |
                    (mayBeTied(tensor) ? TCC_PORT_MAY_BE_TIED : 0) |
                    (tensor.port.isSharded() ? TCC_PORT_SHARDED : 0);
    Shape sizes = tensor.port.isSharded() ? llvm::to_vector_of<Expr, 4>(tensor.port.wholeSizes)
                                          : Shape(tensor.type.getSizes());
    Constant *aliases = tables.table<const char *>(
        tensor.primal ? llvm::ArrayRef<std::string>() : tensor.port.aliases,
        [&](StringRef alias) { return tables.string(alias); });
    return tables.record<abi::Port>(
        {word(abiRoleOf(tensor.port.role)), tables.string(tensor.port.name), aliases,
         word(tensor.type.getDtype()), tables.sizes(sizes), flags,
         tensor.primal ? word(*tensor.primal) : abi::none, tensor.port.position,
         llvm::bit_cast<int64_t>(tensor.port.initial)});
  }

  Constant *entry(const Signature::Entry &entry) {
    mlir::func::FuncOp function = entry.function;
    jumpTargets = plan::jumpTargetsIn(function);
    touched.clear();
    auto argument = [&](Signature::Argument a) {
      return tables.record<abi::Argument>({word(a.tensor), word(a.written)});
    };
    return tables.record<abi::Entry>(
        {tables.string(function.getName()), tables.table<abi::Argument>(entry.arguments, argument),
         tables.table<abi::Step>(function.getOps<plan::Step>(),
                                 [&](plan::Step op) { return step(op); })});
  }

  Constant *buffer(mlir::Value value) {
    auto in = [&](abi::Space space, int64_t port, const Expr &offset) {
      return tables.record<abi::Buffer>(
          {word(space), port, tables.size(offset), tables.size(value ? plan::bytesOf(value) : 0)});
    };
    if (!value)
      return in(abi::Space::Null, abi::none, 0);
    if (auto temporary = value.getDefiningOp<plan::TemporaryOp>())
      return in(abi::Space::Workspace, abi::none, temporary.getOffset());
    if (auto saved = value.getDefiningOp<plan::SavedOp>())
      return in(abi::Space::Saved, abi::none, saved.getOffset());
    return in(abi::Space::Port, word(signature.indexOf(value)), 0);
  }

  /// The file's folder is left out, so that it does not change the object.
  Tables::Rows linesOf(mlir::Location location) {
    Tables::Rows lines;
    for (mlir::FileLineColLoc line : sourceLines(location)) {
      StringRef file = llvm::sys::path::filename(line.getFilename().getValue());
      Constant *text = tables.string(concatenate(file.str(), ":", line.getLine()));
      if (!llvm::is_contained(lines, text))
        lines.push_back(text);
    }
    return lines;
  }

  /// Steps must come in order.
  Constant *resultsOf(plan::Step op) {
    touched.insert_range(op.getReads());
    return tables.table<abi::Result>(op.getWrites(), [&](mlir::Value value) {
      bool startsEmpty = value.getDefiningOp() ||
                         llvm::is_contained({Role::Output, Role::Gradient},
                                            signature.tensors[signature.indexOf(value)].port.role);
      return tables.record<abi::Result>({buffer(value), word(prim::typeOf(value).getDtype()),
                                         word(touched.insert(value).second && startsEmpty)});
    });
  }

  Constant *step(plan::Step op) {
    auto of = [&](abi::StepKind kind, int64_t index) {
      Tables::Rows lines = linesOf(op.getLoc());
      Constant *modules = tables.table<const char *>(
          modulePaths(op.getLoc()), [&](StringRef path) { return tables.string(path); });
      return tables.record<abi::Step>({word(kind), index, lines.empty() ? tables.null() : lines[0],
                                       modules, tables.table<const char *>(lines),
                                       word(op->hasAttr(plan::assertsAttribute)), resultsOf(op)});
    };
    if (auto launch = llvm::dyn_cast<plan::LaunchOp>(*op))
      return of(abi::StepKind::Launch, addLaunch(launch.getKernel(), launch.getOperands()));
    if (auto matmul = llvm::dyn_cast<plan::MatmulOp>(*op))
      return of(abi::StepKind::Matmul, addMatmul(matmul));
    if (auto matmul = llvm::dyn_cast<plan::ScaledMatmulOp>(*op))
      return of(abi::StepKind::Matmul, addMatmul(matmul));
    if (auto collective = llvm::dyn_cast<plan::CollectiveOp>(*op))
      return of(abi::StepKind::Collective, addCollective(collective));
    if (auto wait = llvm::dyn_cast<plan::WaitOp>(*op))
      return of(abi::StepKind::Wait, std::ssize(collectives) - 1 - wait.getPending());
    if (auto custom = llvm::dyn_cast<plan::CustomOp>(*op))
      return of(abi::StepKind::Custom,
                append(customCalls, describeCustomCall(custom, tables,
                                                       [&](mlir::Value v) { return buffer(v); })));
    if (auto convolution = llvm::dyn_cast<plan::ConvolutionOp>(*op))
      return of(abi::StepKind::Convolution, addConvolution(convolution));
    if (jumpTargets.contains(op)) {
      auto loop = llvm::dyn_cast<plan::LoopOp>(*op);
      Constant *condition = buffer(loop ? loop.getCondition() : mlir::Value());
      return of(abi::StepKind::Jump,
                append(jumps, tables.record<abi::Jump>({condition, jumpTargets.at(op)})));
    }
    auto copy = llvm::cast<plan::CopyOp>(*op);
    return of(abi::StepKind::Copy,
              append(copies, tables.record<abi::Copy>(
                                 {buffer(copy.getOutput()), buffer(copy.getInput())})));
  }

  static int64_t append(Tables::Rows &rows, Constant *row) {
    rows.push_back(row);
    return word(rows.size() - 1);
  }

  int64_t addLaunch(StringRef kernel, mlir::ValueRange operands) {
    const Callee &callee = callees.at(kernel);
    Constant *buffers =
        tables.table<abi::Buffer>(operands, [&](mlir::Value v) { return buffer(v); });
    return append(launches, tables.record<abi::Launch>(
                                {callee.index, callee.grid, callee.block, buffers, callee.sizes}));
  }

  Constant *matrix(mlir::Value operand, ShapeRef layout, bool transposed) {
    return tables.record<abi::Matrix>({buffer(operand), tables.size(layout[0]),
                                       tables.size(layout[1]), tables.size(layout[2]),
                                       word(transposed)});
  }

  int64_t addMatmul(plan::MatmulOp op) {
    int64_t fill = abi::none;
    if (std::optional<StringRef> fallback = op.getFallback())
      fill = addLaunch(*fallback, op.getFallbackBuffers());
    int64_t finish = abi::none;
    auto epilogue = abi::Epilogue::None;
    if (std::optional<StringRef> kernel = op.getFinish()) {
      finish = addLaunch(*kernel, op.getFinishBuffers());
      epilogue = op.getGelu()      ? abi::Epilogue::Gelu
                 : op.getSumsRhs() ? abi::Epilogue::SumB
                                   : abi::Epilogue::SumA;
    }
    DType inputType = op.getLhs().getType().getDtype();
    ShapeRef sizes = op.getSizes();
    return append(matmuls, tables.record<abi::Matmul>(
                               {word(inputType),
                                word(op.getOutput().getType().getDtype()),
                                word(allowTf32 && inputType == DType::F32),
                                tables.size(sizes[0]),
                                tables.size(sizes[1]),
                                tables.size(sizes[2]),
                                tables.size(sizes[3]),
                                matrix(op.getLhs(), op.getLhsLayout(), op.getLhsTransposed()),
                                matrix(op.getRhs(), op.getRhsLayout(), op.getRhsTransposed()),
                                buffer(op.getOutput()),
                                buffer(op.getBias()),
                                fill,
                                word(op.getAccumulates()),
                                buffer(op.getSum()),
                                tables.size(op.getResultStride().value_or(0)),
                                op.getSplit().value_or(0),
                                word(epilogue),
                                buffer(op.getFactorSum()),
                                finish,
                                word(op.getJoined()),
                                0,
                                buffer({}),
                                buffer({}),
                                0}));
  }

  int64_t addMatmul(plan::ScaledMatmulOp op) {
    auto typeOf = [](mlir::Value operand) { return word(prim::typeOf(operand).getDtype()); };
    auto scale = [&](unsigned which) {
      return buffer(op.getScales().empty() ? mlir::Value() : op.getScales()[which]);
    };
    ShapeRef sizes = op.getSizes();
    Shape dense = {0, sizes[2], 0};
    Constant *nothing = buffer({});
    return append(matmuls, tables.record<abi::Matmul>({typeOf(op.getLhs()),
                                                       typeOf(op.getOutput()),
                                                       /*allowTf32=*/0,
                                                       /*batch=*/1,
                                                       tables.size(sizes[0]),
                                                       tables.size(sizes[1]),
                                                       tables.size(sizes[2]),
                                                       matrix(op.getLhs(), dense, false),
                                                       matrix(op.getRhs(), dense, true),
                                                       buffer(op.getOutput()),
                                                       /*bias=*/nothing,
                                                       /*fillWithBias=*/abi::none,
                                                       /*accumulate=*/0,
                                                       /*c=*/nothing,
                                                       /*rowStride=*/0,
                                                       word(abi::Split::None),
                                                       word(abi::Epilogue::None),
                                                       /*sums=*/nothing,
                                                       /*finish=*/abi::none,
                                                       /*joined=*/0,
                                                       typeOf(op.getRhs()),
                                                       scale(0),
                                                       scale(1),
                                                       word(op.getFast())}));
  }

  int64_t addCollective(plan::CollectiveOp op) {
    Constant *transfers = tables.table<abi::Transfer>(
        llvm::zip_equal(op.getInputs(), op.getOutputs()), [&](auto ends) {
          auto [from, to] = ends;
          return tables.record<abi::Transfer>(
              {buffer(from), buffer(to), word(prim::typeOf(from).getDtype())});
        });
    return append(collectives,
                  tables.record<abi::Collective>({word(op.getKind()), word(op.getReduction()),
                                                  op.getRoot(), op.getRanks(), transfers}));
  }

  int64_t addConvolution(plan::ConvolutionOp op) {
    auto [input, weight, output] = prim::byRole<mlir::Value>(op.getYields(), op.getFirst(),
                                                             op.getSecond(), op.getDestination());
    auto numbers = [&](llvm::ArrayRef<int64_t> values) {
      return tables.table<int64_t>(values, [](int64_t value) { return value; });
    };
    DType type = prim::typeOf(input).getDtype();
    return append(convolutions,
                  tables.record<abi::Convolution>(
                      {word(op.getYields()), word(type), word(allowTf32 && type == DType::F32),
                       word(op.getChannelsLast()), buffer(input), buffer(weight), buffer(output),
                       tables.sizes(op.getInputSizes()), tables.sizes(op.getWeightSizes()),
                       tables.sizes(op.getOutputSizes()), numbers(op.getStrides()),
                       numbers(op.getPadding()), numbers(op.getDilations())}));
  }

  Tables tables;
  const Signature &signature;
  const DeviceCode &code;
  mlir::SymbolTable kernels;
  bool allowTf32 = false;
  llvm::StringMap<Callee> callees;
  Tables::Rows launches, matmuls, copies, convolutions, customCalls, jumps, collectives;
  /// Where each plan.loop and plan.repeat of the entry at hand jumps to.
  llvm::DenseMap<mlir::Operation *, int64_t> jumpTargets;
  /// The buffers that its steps so far have read or written.
  llvm::DenseSet<mlir::Value> touched;
};

Constant *defineConstant(llvm::Module &module, const llvm::Twine &name, Constant *value,
                         llvm::GlobalValue::LinkageTypes linkage) {
  return new llvm::GlobalVariable(module, value->getType(), /*isConstant=*/true, linkage, value,
                                  name);
}

} // namespace

std::string writeObject(const Signature &signature, const DeviceCode &code,
                        const HostOptions &options) {
  llvm::LLVMContext context;
  llvm::Module module(options.name, context);
  module.setPICLevel(llvm::PICLevel::BigPIC);
  auto machine = targetModule(module, llvm::sys::getProcessTriple(), "generic", "",
                              llvm::CodeGenOptLevel::None);

  Constant *program = defineConstant(module, options.name + "_program",
                                     ProgramBuilder(module, signature, code).build(options),
                                     llvm::GlobalValue::ExternalLinkage);
  defineConstant(module, abi::libraryProgramSymbol, program, llvm::GlobalValue::WeakAnyLinkage);

  defineEntryPoints(module, options.name, signature, program);
  return emitFile(*machine, module, llvm::CodeGenFileType::ObjectFile);
}

} // namespace tcc
