// Indices that differ by lane, and the loads and stores at them.
#include "Worker.h"

#include "tcc/Support/Error.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using tcc::emit::spread;
using tcc::emit::vectorOf;

namespace tcc::cpu {

Type inRegisters(Type element) {
  bool isNarrow = isa<FloatType>(element) && element.getIntOrFloatBitWidth() < 32;
  return isNarrow ? IntegerType::get(element.getContext(), element.getIntOrFloatBitWidth())
                  : element;
}

static Type inMemory(Type element) {
  return element.isInteger(1) ? IntegerType::get(element.getContext(), 8) : inRegisters(element);
}

static int64_t bytesOf(Type element) {
  return isa<LLVM::LLVMPointerType>(element) ? 8 : emit::storedBytes(element);
}

Expr Worker::nameLanes(Value integers, const Expr &extent) {
  if (emit::lanesOf(integers) == 1)
    return variable(integers, extent);
  std::string own = concatenate(laneName.str(), ofEachLane.size());
  Shape &each = ofEachLane[own];
  for (int64_t lane : llvm::seq(emit::lanesOf(integers)))
    each.push_back(variable(vector::ExtractOp::create(b, integers, lane), extent));
  return Expr::index(own, extent);
}

bool Worker::varies(const Expr &e) const {
  bool found = false;
  e.forEachSymbol([&](const AtomRef &symbol) { found |= symbol->name.starts_with(laneName); });
  return found;
}

Expr Worker::atLane(const Expr &e, int64_t lane) const {
  return joinRemainders(e.substitute([&](const Atom &symbol) -> std::optional<Expr> {
    if (!symbol.name.starts_with(laneName))
      return std::nullopt;
    return symbol.name == laneName ? Expr(lane) : ofEachLane.at(symbol.name)[lane];
  }));
}

std::optional<Expr> Worker::strideOf(const Expr &e, int64_t lanes) const {
  if (!varies(e))
    return 0;
  Expr first = atLane(e, 0), stride = atLane(e, 1) - first;
  bool isEven = e == first + stride * lane(lanes) ||
                llvm::all_of(llvm::seq<int64_t>(2, lanes),
                             [&](int64_t k) { return atLane(e, k) == first + stride * k; });
  return isEven ? std::optional(stride) : std::nullopt;
}

Worker::Guards Worker::sort(ShapeRef guards, int64_t lanes) const {
  Guards sorted;
  for (const Expr &guard : guards) {
    if (provablyLessOrEqual(0, guard))
      continue;
    std::optional<Expr> stride = strideOf(guard, lanes);
    // Dividing keeps a guard's sign, and shows that it cannot change within the vector.
    Expr first = atLane(guard, 0);
    if (stride && floorDiv(first, lanes) == floorDiv(first + *stride * (lanes - 1), lanes))
      sorted.shared.push_back(first);
    else
      sorted.own.push_back(guard);
  }
  return sorted;
}

Lanes Worker::zeros(Type element, int64_t lanes) {
  return {b, arith::ConstantOp::create(b, b.getZeroAttr(vectorOf(inRegisters(element), lanes)))};
}

static Lanes multiplesOf(ImplicitLocOpBuilder &b, int64_t step, IntegerType element,
                         int64_t lanes) {
  auto multiples = llvm::map_to_vector(llvm::seq(lanes), [&](int64_t k) {
    return APInt(element.getWidth(), k * step, /*isSigned=*/true);
  });
  return {b, arith::ConstantOp::create(
                 b, DenseElementsAttr::get(VectorType::get(lanes, element), multiples))};
}

Lanes Worker::indices(const Expr &e, int64_t lanes) {
  if (std::optional<Expr> stride = strideOf(e, lanes)) {
    Lanes first(b, value(atLane(e, 0)));
    return *stride == 0
               ? first
               : multiplesOf(b, 1, b.getI64Type(), lanes) * Lanes(b, value(*stride)) + first;
  }
  auto each = llvm::map_to_vector(llvm::seq(lanes), [&](int64_t k) { return value(atLane(e, k)); });
  return {b, vector::FromElementsOp::create(b, vectorOf(b.getI64Type(), lanes), each)};
}

Lanes Worker::areInside(ShapeRef guards, int64_t lanes) {
  auto [shared, own] = sort(guards, lanes);
  Value ofAll = holds(shared);
  Lanes result(b, ofAll ? ofAll : constant(1, b.getI1Type()));
  for (const Expr &guard : own) {
    std::optional<Expr> stride = strideOf(guard, lanes);
    if (!stride || (*stride != 1 && *stride != -1)) {
      result = result & (indices(guard, lanes) >= 0);
      continue;
    }
    // Far from zero only its sign matters, so the vector can be of 32 bits.
    Lanes first(b, value(min(max(atLane(guard, 0), -lanes), lanes), b.getI32Type()));
    result = result & (multiplesOf(b, stride->hint(), b.getI32Type(), lanes) + first >= 0);
  }
  return result;
}

Array Worker::scratch(Type element, int64_t count) {
  constexpr int64_t line = 64;
  Value start = addressOf(scratchMemory, b.getI8Type(), tasks.scratchBytes);
  // An odd number of lines keeps arrays of one size from sharing the sets of a cache.
  tasks.scratchBytes += (llvm::divideCeilSigned(count * bytesOf(element), line) | 1) * line;
  return {start, element};
}

Array Worker::offset(Array array, const Expr &index, Value condition) {
  Value address = addressOf(array.pointer, inMemory(array.element), index);
  if (!condition)
    return {address, array.element};
  constexpr StringLiteral symbol = "zeros";
  auto global = module.lookupSymbol<LLVM::GlobalOp>(symbol);
  if (!global) {
    auto atTop = OpBuilder::atBlockBegin(module.getBody());
    global = LLVM::GlobalOp::create(
        atTop, b.getLoc(), LLVM::LLVMArrayType::get(b.getI8Type(), mostZeroBytes),
        /*isConstant=*/false, LLVM::Linkage::Private, symbol,
        b.getStringAttr(std::string(mostZeroBytes, '\0')), /*alignment=*/64);
  }
  return {LLVM::SelectOp::create(b, condition, address, LLVM::AddressOfOp::create(b, global)),
          array.element};
}

Lanes Worker::loadRun(Array array, const Expr &first, int64_t lanes, ShapeRef guards) {
  Value address = offset(array, first, holds(guards)).pointer;
  return {b, LLVM::LoadOp::create(b, vectorOf(inMemory(array.element), lanes), address,
                                  bytesOf(array.element))};
}

Lanes Worker::load(Array array, const Expr &index, int64_t lanes, ShapeRef guards) {
  if (array.element.isInteger(1))
    return load({array.pointer, b.getI8Type()}, index, lanes, guards).equals(0) ^ 1;
  auto [shared, own] = sort(guards, lanes);
  std::optional<Expr> stride = strideOf(index, lanes);
  Expr first = atLane(index, 0);
  if (own.empty() && (stride == 0 || stride == 1))
    return loadRun(array, first, stride == 0 ? 1 : lanes, shared);
  if (stride != 1) {
    Values each;
    for (int64_t k : llvm::seq(lanes)) {
      Shape ofLane = shared;
      for (const Expr &guard : own)
        ofLane.push_back(atLane(guard, k));
      each.push_back(loadRun(array, atLane(index, k), 1, ofLane));
    }
    return {b, vector::FromElementsOp::create(b, vectorOf(inMemory(array.element), lanes), each)};
  }
  Value mask = spread(b, areInside(guards, lanes), lanes);
  auto masked = [&]() -> Value {
    Value none = zeros(array.element, lanes);
    return LLVM::MaskedLoadOp::create(b, none.getType(), offset(array, first).pointer, mask, none,
                                      bytesOf(array.element));
  };
  if (hasMasks(array.element))
    return {b, masked()};
  auto branch = scf::IfOp::create(b, vectorOf(inMemory(array.element), lanes),
                                  vector::ReductionOp::create(b, vector::CombiningKind::AND, mask),
                                  /*withElseRegion=*/true);
  within(branch.getThenRegion(),
         [&] { scf::YieldOp::create(b, Value(loadRun(array, first, lanes, {}))); });
  within(branch.getElseRegion(), [&] { scf::YieldOp::create(b, masked()); });
  return {b, branch.getResult(0)};
}

void Worker::store(Value value, Array array, const Expr &index, int64_t lanes, ShapeRef guards) {
  if (array.element.isInteger(1))
    value = Lanes(b, value).to<arith::ExtUIOp>(b.getI8Type());
  value = spread(b, value, lanes);
  auto [shared, own] = sort(guards, lanes);
  int64_t alignment = bytesOf(array.element);
  when(holds(shared), [&] {
    if (lanes == 1 || strideOf(index, lanes) == 1) {
      Value address = offset(array, atLane(index, 0)).pointer;
      if (own.empty())
        LLVM::StoreOp::create(b, value, address, alignment);
      else
        LLVM::MaskedStoreOp::create(b, value, address, spread(b, areInside(own, lanes), lanes),
                                    alignment);
      return;
    }
    for (int64_t k : llvm::seq(lanes))
      when(holds(llvm::map_to_vector<4>(own, [&](const Expr &guard) { return atLane(guard, k); })),
           [&] {
             Value address = offset(array, atLane(index, k)).pointer;
             LLVM::StoreOp::create(b, vector::ExtractOp::create(b, value, k), address, alignment);
           });
  });
}

void Worker::prefetch(Array array, const Expr &index) {
  constexpr uint32_t toRead = 0, intoSecondCache = 2, ofData = 1;
  LLVM::Prefetch::create(b, offset(array, index).pointer, toRead, intoSecondCache, ofData);
}

} // namespace tcc::cpu
