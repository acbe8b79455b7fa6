// Writes the groups as kernels and calls.
#include "AttentionCalls.h"
#include "Grouping.h"
#include "KernelWriter.h"
#include "WriteProduct.h"
#include "prim/Convolution.h"
#include "prim/Custom.h"
#include "prim/Marks.h"
#include "prim/Rewrite.h"
#include "tcc/Analysis/Layout.h"
#include "tcc/Fusion/KernelTable.h"
#include "tcc/Fusion/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;
using namespace tcc::prim;

namespace tcc {
#define GEN_PASS_DEF_FUSEPASS
#include "tcc/Fusion/Passes.h.inc"
} // namespace tcc

namespace tcc::fusion {
namespace {

class FunctionWriter {
public:
  FunctionWriter(func::FuncOp function, KernelTable &kernels)
      : body(function.front()), kernels(kernels), anchors(chooseAnchors(function)),
        grouping(groupAnchors(function, anchors)), b(body.getTerminator()) {}

  void write() {
    Operation *exit = body.getTerminator();
    for (Value value : exit->getOperands())
      returnedAs[bufferOf(value)] = value.getType();
    for (const Group &group : grouping.groups)
      write(group);
    for (OpOperand &result : exit->getOpOperands())
      result.set(written.lookup(bufferOf(result.get())));
    eraseDeadOps(body);
    for (auto call : body.getOps<kernel::CollectiveOp>())
      call->removeAttr(awaitedAttribute);
  }

private:
  Type resultTypeFor(Value stored) const { return returnedAs.lookup_or(stored, stored.getType()); }

  SmallVector<Value> denseOperandsOf(Operation *op) const {
    return llvm::map_to_vector(op->getOperands(),
                               [&](Value v) { return written.lookupOrDefault(bufferOf(v)); });
  }

  void write(const Group &group) {
    auto typeFor = [&](Value v) { return resultTypeFor(v); };
    TypeSwitch<Operation *>(group.plan.members().front()->op)
        .Case([&](MatmulOp op) { writeProduct(b, op, kernels, written, typeFor); })
        .Case([&](AttentionOp op) { writeAttention(op, b, kernels, written, typeFor); })
        .Case<CustomOp, ConvolutionOp, ScaledMatmulOp, CollectiveOp, LoopOp>(
            [&](auto op) { writeCall(op); })
        .Case<CarriedOp, FactorSumOp>([](auto) {}) // Its call writes it.
        .Default([&](Operation *) { writeLaunch(group); });
  }

  void writeCall(ScaledMatmulOp op) {
    SmallVector<Value> operands = denseOperandsOf(op);
    Shape sizes(op.getType().getSizes());
    sizes.push_back(op.getLhs().getType().getSizes().back());
    written.map(op.getResult(),
                kernel::ScaledMatmulOp::create(b, op.getLoc(), resultTypeFor(op), operands[0],
                                               operands[1], ArrayRef(operands).drop_front(2),
                                               ShapeRef(sizes), op.getFast()));
  }

  void writeCall(CollectiveOp op) {
    auto call =
        kernel::CollectiveOp::create(b, op.getLoc(), resultTypeFor(op), denseOperandsOf(op),
                                     op.getKind(), op.getReduction(), op.getRoot(), op.getRanks());
    if (Attribute number = op->removeAttr(awaitedAttribute))
      call->setAttr(awaitedAttribute, number);
    written.map(op.getResult(), call.getResult(0));
  }

  /// The first of a call's results to be written makes the call.
  void writeCall(CustomOp op) {
    kernel::CustomOp &call = customCalls[callOf(op)];
    if (!call)
      call = kernel::CustomOp::create(b, op.getLoc(), op.getSignature().getResults(),
                                      denseOperandsOf(op), op.getCallee(), op.getNames(),
                                      op.getValues(), op.getSignature());
    Value result = call.getResult(op.getYields());
    result.setType(resultTypeFor(op));
    written.map(op.getResult(), result);
  }

  void writeCall(ConvolutionOp op) {
    auto [input, weight, output] = sizesByRole(op);
    auto call = kernel::ConvolutionOp::create(
        b, op.getLoc(), resultTypeFor(op), written.lookupOrDefault(bufferOf(op.getFirst())),
        written.lookupOrDefault(bufferOf(op.getSecond())), op.getYields(), ShapeRef(input),
        ShapeRef(weight), ShapeRef(output), op.getStrides(), op.getPadding(), op.getDilations(),
        op.getChannelsLast());
    written.map(op.getResult(), call.getResult());
  }

  void writeCall(LoopOp op) {
    auto operands =
        llvm::map_to_vector(op->getOperands(), [&](Value v) { return written.lookupOrDefault(v); });
    auto loop =
        kernel::LoopOp::create(b, op.getLoc(), op.getCarried().getTypes(), op.getCalleeAttr(),
                               operands.front(), ArrayRef(operands).drop_front());
    for (Operation *user : op->getUsers()) {
      auto carried = cast<CarriedOp>(user);
      Value result = loop.getOutputs()[carried.getIndex()];
      result.setType(resultTypeFor(carried));
      written.map(carried.getResult(), result);
    }
  }

  void writeLaunch(const Group &group) {
    SmallVector<const KernelPlan *, 2> plans = {&group.plan};
    if (group.tail)
      plans.push_back(&*group.tail);
    SmallVector<Value> outputs;
    SmallVector<StringRef> notes;
    for (const KernelPlan *plan : plans) {
      for (const Node *member : plan->members()) {
        if (plan->stores(member)) {
          outputs.push_back(member->result());
          notes.push_back(grouping.reasons.at(member));
        }
      }
    }
    if (outputs.empty()) // Its only reader was the part of a concatenation that a slice skips.
      return;

    KernelWriter writer(b.getContext(), outputs);
    SmallVector<Location> lines;
    Expr bytes = 0;
    for (const KernelPlan *plan : plans) {
      KernelPlan::Schedule schedule = plan->schedule();
      BodyBuilder scalars(anchors, writer.addSpace(schedule), b.getContext(),
                          [&](Value stored) { return writer.bufferFor(stored); });
      for (const Node *member : plan->members()) {
        scalars.compute(member->op, plan->domainPosition(member, schedule));
        if (plan->stores(member))
          scalars.store(member->op, plan->resultPosition(member, schedule));
      }
      lines.push_back(scalars.location());
      bytes = bytes + plan->bytes();
    }

    auto inputs =
        llvm::map_to_vector(writer.inputs(), [&](Value v) { return written.lookupOrDefault(v); });
    auto types = llvm::map_to_vector(outputs, [&](Value v) { return resultTypeFor(v); });
    auto launch =
        kernel::LaunchOp::create(b, b.getFusedLoc(lines), types, kernels.add(writer.finish(bytes)),
                                 inputs, b.getStrArrayAttr(notes));
    written.map(outputs, launch.getOutputs());
  }

  Block &body;
  KernelTable &kernels;
  Anchors anchors;
  Grouping grouping;
  OpBuilder b;
  /// From each stored anchor to the result of the call that writes it.
  IRMapping written;
  DenseMap<Value, Type> returnedAs;
  DenseMap<CustomCallKey, kernel::CustomOp> customCalls;
};

/// The importer makes no such name, but a .mlir file may have one.
void requireFreeNames(func::FuncOp function) {
  for (Value argument : function.getArguments())
    for (const Expr &size : typeOf(argument).getSizes())
      size.forEachSymbol([](const AtomRef &symbol) {
        require(!kernel::SpaceOp::isVariable(symbol->name), "a size is called '", symbol->name,
                "', as one of the variables in kernels is; give it another name");
      });
}

void eraseUnusedLoopBodies(ModuleOp program) {
  auto bodies = llvm::filter_to_vector(program.getOps<func::FuncOp>(),
                                       [](func::FuncOp function) { return function.isPrivate(); });
  // An inner loop's function comes before that of the loop around it.
  for (func::FuncOp body : llvm::reverse(bodies))
    if (SymbolTable::symbolKnownUseEmpty(body, program))
      body.erase();
}

} // namespace

struct Fuse : impl::FusePassBase<Fuse> {
  void run(ModuleOp program) override {
    eraseUnusedLoopBodies(program);
    KernelTable kernels(program);
    for (auto function : llvm::to_vector(program.getOps<func::FuncOp>())) {
      requirePrimitives(function);
      requireFreeNames(function);
      eraseDeadOps(function.front());
      FunctionWriter(function, kernels).write();
    }
  }
};

} // namespace tcc::fusion
