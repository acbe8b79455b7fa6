#include "tcc/Target/Cuda/Emit.h"

#include "Attention/Parts.h"
#include "Spaces.h"
#include "tcc/Support/Error.h"
#include "tcc/Target/Cuda/Passes.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace tcc {

#define GEN_PASS_DEF_EMITKERNELSPASS
#include "tcc/Target/Cuda/Passes.h.inc"

void insertEmittedDialects(DialectRegistry &registry) {
  registry.insert<arith::ArithDialect, math::MathDialect, scf::SCFDialect, vector::VectorDialect,
                  gpu::GPUDialect, LLVM::LLVMDialect, NVVM::NVVMDialect>();
}

void loadEmittedDialects(MLIRContext &context) {
  DialectRegistry registry;
  insertEmittedDialects(registry);
  context.appendDialectRegistry(registry);
  for (StringRef name : registry.getDialectNames())
    context.getOrLoadDialect(name);
}

static void emitSpace(emit::Thread &thread, kernel::SpaceOp space, const Expr &block) {
  switch (space.getKind()) {
  case kernel::Kind::Loop:
    return emit::emitLoop(thread, space, block, space.getNumThreadGroups());
  case kernel::Kind::Row:
  case kernel::Kind::Column:
    return emit::emitReduction(thread, space, block);
  case kernel::Kind::Scan:
    return emit::emitScan(thread, space, block);
  case kernel::Kind::Transpose:
    return emit::emitTranspose(thread, space, block);
  case kernel::Kind::Tile:
    return emit::emitTile(thread, space, block);
  case kernel::Kind::Attention:
  case kernel::Kind::GroupedMatmul:
  case kernel::Kind::Sort:
  case kernel::Kind::Contraction:
  case kernel::Kind::Winograd:
  case kernel::Kind::Panels:
  case kernel::Kind::Matvec:
    llvm_unreachable("the verifier allows no space of this kind");
  }
}

/// Runs the instance of `space` that `block`, counted from the first instance's start, belongs to.
static void emitInstances(emit::Thread &thread, kernel::SpaceOp space, const Expr &block) {
  Expr each = space.getNumBlocks(thread.threadsPerBlock());
  auto instances = llvm::to_vector(space.getInstancesAttr().getAsRange<DenseI64ArrayAttr>());
  auto pointersOf = [&](ArrayRef<int64_t> numbers) {
    return llvm::map_to_vector(
        numbers, [&](int64_t n) { return thread.pointerTo(space->getBlock()->getArgument(n)); });
  };
  auto setPointers = [&](ArrayRef<Value> pointers) {
    for (auto [number, pointer] : llvm::zip_equal(instances.front().asArrayRef(), pointers))
      thread.setPointerTo(space->getBlock()->getArgument(number), pointer);
  };
  auto before = pointersOf(instances.front());
  auto chosen = before;
  std::optional<ArrayRef<int64_t>> sizes = space.getInstanceSizes();
  Type word = thread.b.getI32Type();
  Value ownBlock, chunks;
  Expr start = 0;
  for (auto [instance, blocks] :
       llvm::enumerate(space.getBlocksOfInstances(thread.threadsPerBlock()))) {
    Value reached = instance == 0 ? Value() : thread.holds(block - start);
    for (auto [pointer, own] : llvm::zip_equal(chosen, pointersOf(instances[instance])))
      pointer = thread.choose(reached, own, pointer);
    if (sizes) {
      ownBlock = thread.choose(reached, thread.value(block - start, word), ownBlock);
      chunks = thread.choose(
          reached, thread.value((*sizes)[instance] / space.getVectorWidth(), word), chunks);
    }
    start = start + blocks;
  }
  setPointers(chosen);
  if (sizes)
    emit::emitLoop(thread, space, thread.variable(ownBlock, each),
                   thread.variable(chunks, space.getNumThreadGroups() + 1));
  else
    emitSpace(thread, space, thread.variable(thread.value(mod(block, each)), each));
  setPointers(before);
}

static void emitSideBySide(emit::Thread &thread, kernel::FuncOp kernel) {
  Expr block = thread.blockId();
  for (auto space : kernel.getOps<kernel::SpaceOp>()) {
    Expr count = llvm::sum_of(space.getBlocksOfInstances(thread.threadsPerBlock()), Expr(0));
    thread.when(thread.holds({block, count - 1 - block}),
                [&] { emitInstances(thread, space, thread.variable(thread.value(block), count)); });
    block = block - count;
  }
}

static void emitBody(emit::Thread &thread, kernel::FuncOp kernel) {
  if (auto matvec = dyn_cast<kernel::MatvecOp>(kernel.getBody()->front()))
    return emit::emitMatvec(thread, matvec);
  thread.waitForEarlierKernels();
  if (auto attention = dyn_cast<kernel::DecodeAttentionOp>(kernel.getBody()->front()))
    return emit::emitDecodeAttention(thread, attention);
  if (kernel::AttentionOp attention = kernel.getAttention())
    return emit::attention::emitPart(thread, attention);
  if (auto matmul = dyn_cast<kernel::GroupedMatmulOp>(kernel.getBody()->front()))
    return emit::emitGroupedMatmul(thread, matmul);
  if (auto pass = dyn_cast<kernel::RadixPassOp>(kernel.getBody()->front()))
    return emit::emitRadixPass(thread, pass);
  require(!kernel.getBuiltin(), "a GPU cannot run a kernel of kind ", kernel.getKindName().str());
  if (kernel.hasInstances())
    return emitSideBySide(thread, kernel);
  auto spaces = llvm::to_vector(kernel.getOps<kernel::SpaceOp>());
  emitSpace(thread, spaces.front(), thread.blockId());
  if (spaces.size() > 1)
    thread.when(thread.isLastBlock(), [&] { emitSpace(thread, spaces.back(), 0); });
}

void emitKernel(kernel::FuncOp kernel, gpu::GPUModuleOp module) {
  emit::Thread thread(kernel, module);
  emitBody(thread, kernel);
}

Shape conditionsOfNarrowIndices(kernel::FuncOp kernel) {
  OpBuilder b(kernel.getContext());
  OwningOpRef<gpu::GPUModuleOp> scratch = gpu::GPUModuleOp::create(b, kernel.getLoc(), "scratch");
  emit::Thread thread(kernel, *scratch);
  emitBody(thread, kernel);
  return thread.assumptions();
}

struct EmitKernels : impl::EmitKernelsPassBase<EmitKernels> {
  void getDependentDialects(DialectRegistry &registry) const override {
    insertEmittedDialects(registry);
  }

  void run(ModuleOp program) override {
    auto b = OpBuilder::atBlockEnd(program.getBody());
    auto module = gpu::GPUModuleOp::create(b, program.getLoc(), "kernels");
    for (auto kernel : program.getOps<kernel::FuncOp>())
      emitKernel(kernel, module);
    while (&program.getBody()->front() != module)
      program.getBody()->front().erase();
  }
};

} // namespace tcc
