// A kernel's parameters and loops. Its loads and stores are in Access.cpp.
#include "Worker.h"

#include "tcc/Support/Error.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace tcc::cpu {

std::string symbolOf(kernel::FuncOp kernel, const Isa &isa) {
  return concatenate(kernel.getSymName().str(), ".", isa.name.str());
}

Worker::Worker(kernel::FuncOp kernel, ModuleOp module, const Isa &isa)
    : FunctionWriter(UnknownLoc::get(module.getContext()), module.getBody(),
                     kernel.getSymName().str(), /*addressSpace=*/0),
      isa(isa), module(module) {
  Type pointer = LLVM::LLVMPointerType::get(b.getContext()), word = b.getI64Type();
  auto function =
      LLVM::LLVMFuncOp::create(b, symbolOf(kernel, isa),
                               LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(b.getContext()),
                                                           {pointer, word, word, pointer}));
  b.setInsertionPointToStart(function.addEntryBlock(b));
  b.setInsertionPoint(LLVM::ReturnOp::create(b, ValueRange()));
  begin = function.getArgument(1);
  end = function.getArgument(2);
  scratchMemory = function.getArgument(3);

  int64_t next = 0;
  auto parameter = [&](Type type) -> Value {
    return LLVM::LoadOp::create(b, type, addressOf(function.getArgument(0), word, next++));
  };
  for (Value buffer : kernel.getBody()->getArguments())
    pointers.map(buffer, parameter(pointer));
  if (kernel.usesControl()) {
    control = parameter(pointer);
    launchId = parameter(b.getI32Type());
  }
  for (const Expr &size : kernel.getSizeSymbols())
    symbols[size.str()] = parameter(word);
}

Expr Worker::name(const Expr &e, const Expr &extent) {
  if (e.isConstant() || (e.terms().size() == 1 && e.terms().front().factors.size() == 1 &&
                         e.terms().front().factors.front()->kind == Atom::Kind::Symbol))
    return e;
  return variable(value(e), extent);
}

void Worker::forEachTask(const Expr &count, const Expr &cycles,
                         function_ref<void(const Expr &)> body) {
  forEachRun(count, 1, 1, cycles,
             [&](const Expr &task, const Expr &, const Expr &) { body(task); });
}

void Worker::forEachRun(const Expr &lines, const Expr &length, int64_t most, const Expr &cycles,
                        RunBody body) {
  tasks.count = lines * length;
  if (tasks.count == 0)
    return;
  tasks.cycles = cycles;
  if (tasks.count == 1)
    return body(0, 0, 1);
  if (length == 1 || most == 1) {
    loop(begin, end, 1, tasks.count, {}, [&](const Expr &task, const Values &) {
      Expr line = name(floorDiv(task, length), lines);
      body(line, name(mod(task, length), length), 1);
      return Values();
    });
    return;
  }
  auto repeat = scf::WhileOp::create(b, begin.getType(), begin);
  Value next = repeat.getBefore().emplaceBlock().addArgument(begin.getType(), b.getLoc());
  within(repeat.getBefore(),
         [&] { scf::ConditionOp::create(b, Lanes(b, next) < Lanes(b, end), next); });
  next = repeat.getAfter().emplaceBlock().addArgument(begin.getType(), b.getLoc());
  within(repeat.getAfter(), [&] {
    Expr task = variable(next, tasks.count), line = name(floorDiv(task, length), lines);
    Expr first = name(mod(task, length), length);
    Expr left = name(min(variable(end, tasks.count + 1) - task, length - first) - 1, length) + 1;
    // Even runs leave no short one at the end.
    Expr count = name(floorDiv(left - 1, ceilDiv(left, most)), min(length, most)) + 1;
    body(line, first, count);
    scf::YieldOp::create(b, value(task + count));
  });
}

Values Worker::forEach(const Expr &begin, const Expr &end, const Values &initial, LoopBody body) {
  if (provablyLessOrEqual(end, begin))
    return initial;
  return end - begin == 1 ? body(begin, initial) : loop(begin, end, 1, initial, body);
}

void Worker::forEach(const Expr &count, function_ref<void(const Expr &)> body) {
  forEach(0, count, {}, [&](const Expr &number, const Values &) {
    body(number);
    return Values();
  });
}

Values Worker::forEachVector(const Expr &begin, const Expr &end, const Expr &size, int64_t lanes,
                             const Values &initial, VectorBody body) {
  Expr whole = floorDiv(size, lanes), rest = mod(size, lanes);
  Values carried = initial;
  if (whole != 0)
    carried = forEach(floorDiv(begin, lanes), floorDiv(end, lanes), carried,
                      [&](const Expr &vector, Values before) {
                        // The name tells that it is a whole one.
                        Expr own = vector.isConstant() ? vector : variable(value(vector), whole);
                        return body(own * lanes + lane(lanes), lanes, std::move(before));
                      });
  if (rest == 0)
    return carried;
  if (!rest.isConstant())
    return loop(
        value(floorDiv(end, lanes) * lanes), value(end), 1, size, carried,
        [&](const Expr &position, Values before) { return body(position, 1, std::move(before)); });
  auto last = [&] { return body(whole * lanes + lane(rest.hint()), rest.hint(), carried); };
  if (carried.empty()) {
    when(holds(end - size), last);
    return carried;
  }
  return orElse(holds(end - size), carried, last);
}

void Worker::forEachVector(const Expr &begin, const Expr &end, const Expr &size, int64_t lanes,
                           function_ref<void(const Expr &, int64_t)> body) {
  forEachVector(begin, end, size, lanes, {},
                [&](const Expr &positions, int64_t own, const Values &) {
                  body(positions, own);
                  return Values();
                });
}

void Worker::reportBadIndex() {
  LLVM::AtomicCmpXchgOp::create(b, control, constant(0, b.getI32Type()), launchId,
                                LLVM::AtomicOrdering::monotonic, LLVM::AtomicOrdering::monotonic);
}

Value Worker::isLastOf(int64_t count, const Expr &counter) {
  constexpr int64_t first = offsetof(abi::ControlBlock, arrivals) / sizeof(uint32_t);
  Array arrivals = offset({control, b.getI32Type()}, first + counter);
  Lanes earlier(b, LLVM::AtomicRMWOp::create(b, LLVM::AtomicBinOp::add, arrivals.pointer,
                                             constant(1, arrivals.element),
                                             LLVM::AtomicOrdering::acq_rel));
  Value isLast = earlier.equals(static_cast<double>(count - 1));
  when(isLast, [&] { store(earlier.like(0), arrivals, 0); });
  return isLast;
}

Lanes Worker::call(StringRef function, ArrayRef<Lanes> arguments) {
  Type element = arguments.front().element();
  auto callee = module.lookupSymbol<LLVM::LLVMFuncOp>(function);
  if (!callee) {
    auto atTop = OpBuilder::atBlockBegin(module.getBody());
    callee = LLVM::LLVMFuncOp::create(
        atTop, b.getLoc(), function,
        LLVM::LLVMFunctionType::get(element, SmallVector<Type>(arguments.size(), element)));
    callee.setMemoryEffectsAttr(LLVM::MemoryEffectsAttr::get(
        b.getContext(), SmallVector<LLVM::ModRefInfo>(6, LLVM::ModRefInfo::NoModRef)));
    callee.setNoUnwind(true);
    callee.setWillReturn(true);
  }
  int64_t lanes =
      llvm::max_element(arguments, [](Lanes x, Lanes y) { return x.count() < y.count(); })->count();
  Values results;
  for (int64_t lane : llvm::seq(lanes)) {
    auto own = llvm::map_to_vector(arguments, [&](Lanes x) -> Value {
      return x.count() == 1 ? Value(x) : vector::ExtractOp::create(b, x, lane);
    });
    results.push_back(LLVM::CallOp::create(b, callee, own).getResult());
  }
  return {b, lanes == 1
                 ? results.front()
                 : vector::FromElementsOp::create(b, emit::vectorOf(element, lanes), results)};
}

} // namespace tcc::cpu
