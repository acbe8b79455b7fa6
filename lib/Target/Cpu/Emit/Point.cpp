#include "Point.h"

#include "Emit/Philox.h"
#include "Emit/Stages.h"
#include "Math.h"
#include "tcc/Support/Error.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using tcc::emit::lanesOf;
using tcc::emit::spread;

namespace tcc::cpu {

Expr cyclesOf(kernel::SpaceOp space, const Expr &points) {
  int64_t perVector = 0;
  for (Operation &op : *space.getBody())
    perVector += isa<kernel::RandomOp, kernel::SearchOp, kernel::SegmentOp>(op) ? 40
                 : isa<math::MathDialect>(op.getDialect())                      ? 6
                                                                                : 1;
  return ceilDiv(points, 8) * (perVector / 2 + 1);
}

Value Point::find(Value value) const {
  Value own = values.lookup(value);
  return own || !outer ? own : outer->find(value);
}

std::optional<Expr> Point::findVariable(StringRef name) const {
  if (auto found = variables.find(name); found != variables.end())
    return found->second;
  return outer ? outer->findVariable(name) : std::nullopt;
}

Expr Point::resolve(const Expr &map) const {
  return joinRemainders(
      map.substitute([&](const Atom &symbol) { return findVariable(symbol.name); }));
}

Shape Point::resolve(ShapeRef maps) const {
  return llvm::map_to_vector<4>(maps, [&](const Expr &map) { return resolve(map); });
}

Value Point::get(Value value) {
  emit(value.getDefiningOp());
  return find(value);
}

void Point::emitAll(Block &body) {
  for (Operation &op : body)
    emit(&op);
}

void Point::emit(Operation *op) {
  if ((op->getNumResults() > 0 && find(op->getResult(0))) || withinSegments.contains(op))
    return;
  bool isWithinSegment = isa<kernel::SegmentOp>(op);
  for (Value operand : op->getOperands())
    if (!isa<kernel::BufferType>(operand.getType()))
      isWithinSegment |= !get(operand);
  if (isWithinSegment && !isa<kernel::SegmentSumOp>(op)) {
    withinSegments.insert(op);
  } else if (auto store = dyn_cast<kernel::StoreOp>(op)) {
    worker.store(get(store.getValue()), worker.arrayOf(store.getBuffer()), resolve(store.getMap()),
                 lanes, resolve(store.getGuards()));
  } else if (auto check = dyn_cast<kernel::CheckOp>(op)) {
    Value fails = operand(check.getCondition()) ^ 1;
    if (lanesOf(fails) > 1)
      fails = vector::ReductionOp::create(b, vector::CombiningKind::OR, fails);
    worker.when(fails, [&] { worker.reportBadIndex(); });
  } else {
    require(op->getNumResults() == 1, "a CPU cannot run this ", op->getName().getStringRef().str());
    set(op->getResult(0), compute(op));
  }
}

Lanes Point::clampedTo(Value integer, const Expr &most) {
  return operand(integer).apply<arith::MaxSIOp>(0).apply<arith::MinSIOp>(
      Lanes(b, worker.value(most)));
}

Value Point::compute(Operation *op) {
  return TypeSwitch<Operation *, Value>(op)
      .Case<kernel::RandomOp, kernel::SearchOp, kernel::SegmentSumOp>(
          [&](auto specific) { return compute(specific); })
      .Case([&](kernel::LoadOp op) {
        return worker.load(worker.arrayOf(op.getBuffer()), resolve(op.getMap()), lanes,
                           resolve(op.getGuards()));
      })
      .Case([&](kernel::IndexOp op) { return worker.indices(resolve(op.getMap()), lanes); })
      .Case([&](kernel::InsideOp op) { return worker.areInside(resolve(op.getGuards()), lanes); })
      .Case([&](kernel::BindOp op) {
        Value clamped = clampedTo(op.getValue(), op.getExtent() - 1);
        bind(op.getVariable(), worker.nameLanes(clamped, op.getExtent()));
        return clamped;
      })
      .Case([&](kernel::LookupOp op) -> Value {
        Value positions = get(op.getPosition());
        if (lanesOf(positions) == 1)
          return worker.lookUp(op.getTableAttr(), positions);
        auto each = llvm::map_to_vector(llvm::seq(lanes), [&](int64_t k) {
          return worker.lookUp(op.getTableAttr(), vector::ExtractOp::create(b, positions, k));
        });
        return vector::FromElementsOp::create(b, emit::vectorOf(op.getType(), lanes), each);
      })
      .Default([&](Operation *op) { return computeArithmetic(op); });
}

Value Point::computeArithmetic(Operation *op) {
  require(!isa<kernel::KernelDialect>(op->getDialect()), "a CPU cannot run this ",
          op->getName().getStringRef().str());
  Type type = op->getResult(0).getType();
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value v) { return operand(v); });
  if (auto constant = dyn_cast<arith::ConstantOp>(op); constant && inRegisters(type) != type) {
    APInt bits = cast<FloatAttr>(constant.getValue()).getValue().bitcastToAPInt();
    return arith::ConstantOp::create(b, b.getIntegerAttr(inRegisters(type), bits));
  }
  if (isa<arith::ExtFOp>(op)) {
    Lanes wide = widen(worker.isa, operands[0], op->getOperand(0).getType());
    return wide.element() == type ? wide : wide.to<arith::ExtFOp>(type);
  }
  if (isa<arith::TruncFOp>(op)) {
    Lanes x = operands[0];
    return narrow(worker.isa, x.element().isF32() ? x : x.to<arith::TruncFOp>(b.getF32Type()),
                  type);
  }
  if (std::optional<Lanes> result = computeFunction(worker, op, operands))
    return *result;
  require(isa<arith::SelectOp, arith::BitcastOp>(op) ||
              llvm::all_of(op->getOperandTypes(), [](Type own) { return inRegisters(own) == own; }),
          "a CPU computes ", op->getName().getStringRef().str(), " only in f32 or wider");

  int64_t count = 1;
  for (Lanes x : operands)
    count = std::max(count, x.count());
  // Cloning would add uses to the kernel's values, which other threads may be reading.
  OperationState state(b.getLoc(), op->getName());
  state.addTypes(emit::vectorOf(inRegisters(type), count));
  state.addAttributes(op->getAttrDictionary().getValue());
  for (Lanes x : operands)
    state.addOperands(spread(b, x, count));
  return b.create(state)->getResult(0);
}

Value Point::compute(kernel::RandomOp op) {
  Expr position = resolve(op.getMap());
  emit::PhiloxWords words =
      emit::philox(b, get(op.getSeed()), worker.indices(position, lanes) >> 2, get(op.getOffset()));
  Lanes which = worker.indices(mod(position, 4), lanes).to<arith::TruncIOp>(b.getI32Type());
  Lanes word(b, words[0]);
  for (int next = 1; next < 4; ++next)
    word = select(which.equals(next), Lanes(b, words.at(next)), word);
  return emit::toUniform(b, word);
}

Value Point::compute(kernel::SearchOp op) {
  Lanes key = operand(op.getKey());
  Values range = {clampedTo(op.getBegin(), op.getSize()), clampedTo(op.getEnd(), op.getSize())};
  require(key.count() + lanesOf(range[0]) + lanesOf(range[1]) == 3,
          "a CPU searches for one key at a time");
  Value length = (Lanes(b, range[1]) - Lanes(b, range[0])).apply<arith::MaxSIOp>(0);
  // Halving the range this often empties it.
  Expr steps = 64 - worker.variable(
                        LLVM::CountLeadingZerosOp::create(b, length.getType(), length, false), 65);
  return worker.forEach(0, steps, range, [&](const Expr &, Values now) -> Values {
    Lanes low(b, now[0]), high(b, now[1]), middle = (low + high) >> 1, isOpen = low < high;
    Array sorted = worker.arrayOf(op.getSorted());
    Lanes there =
        worker.load(worker.offset(sorted, worker.variable(middle, op.getSize() + 1), isOpen), 0);
    Lanes isBefore = isOpen & (there < key);
    return {select(isBefore, middle + 1, low), select(isBefore, high, middle)};
  })[0];
}

Value Point::compute(kernel::SegmentSumOp op) {
  auto segment = op.getSegment().getDefiningOp<kernel::SegmentOp>();
  Lanes begin = clampedTo(segment.getBegin(), segment.getSize()),
        end = clampedTo(segment.getEnd(), segment.getSize());
  require(begin.count() == 1 && end.count() == 1, "a CPU sums one segment at a time");
  return worker.loop(begin, end, 1, segment.getSize(), {worker.zeros(op.getType(), lanes)},
                     [&](const Expr &number, Values sum) -> Values {
                       Point term(worker, lanes, this);
                       term.set(segment, worker.value(number));
                       Value next = Lanes(b, sum[0]) + term.operand(op.getTerm());
                       for (Operation *check : emit::checksWithin(segment))
                         term.emit(check);
                       return {next};
                     })[0];
}

} // namespace tcc::cpu
