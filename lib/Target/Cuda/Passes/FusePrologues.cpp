#include "kernel/Kernel.h"
#include "tcc/Fusion/KernelTable.h"
#include "tcc/Target/Cuda/Passes.h"

using namespace mlir;

namespace tcc {

#define GEN_PASS_DEF_FUSEPROLOGUESPASS
#include "tcc/Target/Cuda/Passes.h.inc"

namespace {

class PrologueFuser {
public:
  explicit PrologueFuser(ModuleOp program) : program(program), symbols(program), kernels(program) {}

  void run() {
    SmallVector<kernel::LaunchOp> launches;
    program.walk([&](kernel::LaunchOp launch) {
      if (isa<kernel::MatvecOp>(kernelOf(launch).getBody()->front()))
        launches.push_back(launch);
    });
    for (kernel::LaunchOp launch : launches)
      absorbProducer(launch);
    program.walk([&](kernel::LaunchOp launch) { replaced.remove(kernelOf(launch)); });
    for (kernel::FuncOp kernel : replaced)
      kernel.erase();
  }

private:
  kernel::FuncOp kernelOf(kernel::LaunchOp launch) const {
    return symbols.lookup<kernel::FuncOp>(launch.getKernel());
  }

  /// Whether every block can afford to repeat it, and has room for its result.
  bool suits(kernel::LaunchOp producer) const {
    constexpr int64_t mostStagedBytes = 32 << 10, mostThreads = 512;
    kernel::FuncOp kernel = kernelOf(producer);
    auto space = dyn_cast<kernel::SpaceOp>(kernel.getBody()->front());
    if (!space || space.getKind() != kernel::Kind::Row || space.getRowTile() ||
        kernel.usesControl() || kernel.hasInstances() || !kernel.getSizeSymbols().empty() ||
        producer.getNumResults() != 1 || !producer->hasOneUse())
      return false;
    int64_t bytes = prim::typeOf(producer.getResult(0)).getNumBytes().hint();
    return bytes <= mostStagedBytes && kernel.getBytes().hint() <= 8 * bytes &&
           space.getNumThreadGroups().hint() <= 8 && kernel.getNumThreads() <= mostThreads;
  }

  /// An update between the two could overwrite what the producer reads.
  bool canWait(kernel::LaunchOp producer, kernel::LaunchOp reader) const {
    for (Operation *op = producer->getNextNode(); op != reader; op = op->getNextNode())
      if (auto launch = dyn_cast<kernel::LaunchOp>(op); !launch || kernelOf(launch).getOverwrites())
        return false;
    return true;
  }

  void absorbProducer(kernel::LaunchOp reader) {
    auto lhs = cast<kernel::MatvecOp>(kernelOf(reader).getBody()->front()).getLhs();
    if (!lhs || !lhs.hasOneUse())
      return;
    Value rows = reader.getInputs()[cast<BlockArgument>(lhs).getArgNumber()];
    auto producer = rows.getDefiningOp<kernel::LaunchOp>();
    if (!producer || !suits(producer) || !canWait(producer, reader))
      return;

    llvm::SetVector<Value> inputs(llvm::from_range, producer.getInputs());
    inputs.insert_range(reader.getInputs());
    inputs.remove(rows);
    FlatSymbolRefAttr name = kernels.add(writeKernel(producer, reader, inputs.getArrayRef()));
    if (!symbols.lookup(name.getAttr()))
      symbols.insert(&program.getBody()->back());
    replaced.insert(kernelOf(producer));
    replaced.insert(kernelOf(reader));
    reader.setKernelAttr(name);
    reader.getInputsMutable().assign(inputs.getArrayRef());
    reader->setLoc(FusedLoc::get(reader.getContext(), {reader.getLoc(), producer.getLoc()}));
    producer.erase();
  }

  OwningOpRef<kernel::FuncOp> writeKernel(kernel::LaunchOp producer, kernel::LaunchOp reader,
                                          ArrayRef<Value> inputs) const {
    MLIRContext *context = reader.getContext();
    ImplicitLocOpBuilder b(UnknownLoc::get(context), context);
    Value rows = producer.getResult(0);
    Expr bytes = kernelOf(producer).getBytes() + kernelOf(reader).getBytes() -
                 2 * prim::typeOf(rows).getNumBytes();
    OwningOpRef<kernel::FuncOp> fused = kernel::FuncOp::create(b, std::ssize(inputs), bytes);
    Block *body = b.createBlock(&fused->getRegion());
    auto bufferType = [&](Value tensor) {
      return kernel::BufferType::get(context,
                                     prim::scalarType(context, prim::typeOf(tensor).getDtype()));
    };
    IRMapping buffers, mapping;
    for (Value tensor : llvm::concat<Value>(ValueRange(inputs), reader.getOutputs()))
      buffers.map(tensor, body->addArgument(bufferType(tensor), b.getLoc()));
    auto bindBuffers = [&](kernel::LaunchOp launch) {
      for (auto [tensor, own] :
           llvm::zip(llvm::concat<Value>(launch.getInputs(), launch.getOutputs()),
                     kernelOf(launch).getBody()->getArguments()))
        mapping.map(own, buffers.lookupOrDefault(tensor));
    };

    bindBuffers(reader);
    auto plain = cast<kernel::MatvecOp>(kernelOf(reader).getBody()->front());
    auto weights =
        llvm::map_to_vector(plain.getWeights(), [&](Value own) { return mapping.lookup(own); });
    auto matvec =
        kernel::MatvecOp::create(b, bufferType(rows), /*lhs=*/Value(), weights, plain.getRows(),
                                 plain.getDepth(), plain.getOutputs(), plain.getBits());
    buffers.map(rows, Value(matvec.getStaged()));
    bindBuffers(producer);
    b.clone(kernelOf(producer).getBody()->front(), mapping);
    b.clone(*kernelOf(reader).getEpilogue(), mapping);
    return fused;
  }

  ModuleOp program;
  SymbolTable symbols;
  fusion::KernelTable kernels;
  /// They may have lost their last launch.
  llvm::SetVector<kernel::FuncOp> replaced;
};

} // namespace

struct FusePrologues : impl::FuseProloguesPassBase<FusePrologues> {
  void run(ModuleOp program) override { PrologueFuser(program).run(); }
};

} // namespace tcc
