#include "BodyBuilder.h"

#include "prim/Tensor.h"
#include "tcc/Support/Error.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc::fusion {
namespace {

/// A kernel's maps name their variables without ranges; its space gives those.
Expr withoutRanges(const Expr &map) {
  return map.substitute([](const Atom &symbol) {
    return symbol.extent ? std::optional(Expr::symbol(symbol.name)) : std::nullopt;
  });
}

Shape withoutRanges(ShapeRef maps) {
  return llvm::map_to_vector<4>(maps, [](const Expr &map) { return withoutRanges(map); });
}

bool rarelyFails(const Expr &guard) { return guard.range().min >= -(guard.range().max / 16); }

bool isInRange(const Index &index, ShapeRef sizes) {
  return llvm::all_of_zip(index, sizes, [](const Expr &coordinate, const Expr &size) {
    // `i mod n` counts as less than n, even if n may be 0.
    return provablyLess(0, size) && provablyLessOrEqual(0, coordinate) &&
           provablyLess(coordinate, size);
  });
}

kernel::Combiner combinerOf(Reduction kind, DType dtype) {
  using kernel::Combiner;
  switch (kind) {
  case Reduction::Sum:
    return Combiner::Sum;
  case Reduction::Prod:
    return Combiner::Prod;
  case Reduction::ExpSum:
    return Combiner::ExpSum;
  case Reduction::SquaredDeviation:
    return Combiner::SquaredDeviation;
  case Reduction::Max:
    return isUnsigned(dtype) ? Combiner::UnsignedMax : Combiner::Max;
  default:
    return isUnsigned(dtype) ? Combiner::UnsignedMin : Combiner::Min;
  }
}

} // namespace

std::optional<ReductionSpace> reductionSpaceOf(Operation *root) {
  if (auto scan = dyn_cast<CumulativeOp>(root))
    return ReductionSpace::of(domainOf(root), scan.getAxis(), scan.getAxis());
  auto reduction = dyn_cast<ReduceOp>(root);
  if (!reduction)
    return std::nullopt;
  Attribute order = reduction.getOrderAttr();
  require(order != nullptr, "run --tcc-order-reductions before fusion");
  if (reduction.getRowTile())
    return ReductionSpace::of(domainOf(root), 1, 1, order);
  return ReductionSpace::of(domainOf(root), reduction.getAxes().front(), reduction.getAxes().back(),
                            order);
}

std::optional<int64_t> rowTileOf(Operation *root) {
  auto reduction = dyn_cast<ReduceOp>(root);
  return reduction ? reduction.getRowTile() : std::nullopt;
}

ShapeRef domainOf(Operation *root) {
  if (auto update = dyn_cast<UpdateSliceOp>(root))
    return update.getUpdate().getType().getSizes();
  return typeOf(isa<ReduceOp, TransposedCopyOp>(root) ? root->getOperand(0) : root->getResult(0))
      .getSizes();
}

BodyBuilder::BodyBuilder(const Roots &roots, Block *body, MLIRContext *context, BufferLookup lookup)
    : roots(roots), b(UnknownLoc::get(context), context), lookup(std::move(lookup)) {
  b.setInsertionPointToEnd(body);
}

void BodyBuilder::compute(Operation *root, const Expr &position) {
  reach = product(domainOf(root));
  computed[root->getResult(0)] = evaluate(root, delinearize(position, domainOf(root)), {});
}

void BodyBuilder::store(Operation *root, const Expr &position) {
  auto [address, guards] = destinations.lookup_or(root, Destination{position});
  Value result = root->getResult(0);
  if (rowTileOf(root)) {
    kernel::AccumulateOp::create(
        b, combinerOf(cast<ReduceOp>(root).getKind(), typeOf(result).getDtype()),
        computed.at(result), lookup(result));
    return;
  }
  kernel::StoreOp::create(b, computed.at(result), lookup(result),
                          ExprAttr::get(b.getContext(), withoutRanges(address)),
                          attributeOf(guards), boundIn(address, guards));
}

Location BodyBuilder::location() const {
  SmallVector<Location> all(checkLines.getArrayRef());
  llvm::append_range(all, lines);
  return FusedLoc::get(b.getContext(), all);
}

Value BodyBuilder::element(Value value, const Index &index, const Shape &guards) {
  // Past the edge of a padded row, a load that is safe anyway may as well stay a vector.
  if (llvm::any_of(guards, rarelyFails) && isInRange(index, typeOf(value).getSizes()))
    return element(value, index, Shape(llvm::make_filter_range(guards, std::not_fn(rarelyFails))));
  Element key{value, index, guards};
  if (auto found = known.find(key); found != known.end())
    return found->second;
  Expr elements = typeOf(value).getNumElements();
  llvm::SaveAndRestore narrowed(reach, elements.hint() < reach.hint() ? elements : reach);
  Operation *op = value.getDefiningOp();
  Value scalar = computed.lookup(value);
  if (!scalar)
    scalar = !op || roots.contains(op) ? load(value, index, guards) : evaluate(op, index, guards);
  known.emplace(std::move(key), scalar);
  return scalar;
}

Value BodyBuilder::load(Value stored, const Index &index, const Shape &guards) {
  Expr address = linearize(index, typeOf(stored).getSizes());
  Value buffer = lookup(stored);
  // Different indices may spell one address.
  Value &scalar = known[Element{buffer, {address}, guards}];
  if (scalar)
    return scalar;
  recorded.push_back(
      {stored, boundIn(address).empty() ? std::optional(address) : std::nullopt, reach});
  return scalar = kernel::LoadOp::create(b, scalarTypeOf(stored), buffer,
                                         ExprAttr::get(b.getContext(), withoutRanges(address)),
                                         attributeOf(guards), boundIn(address, guards));
}

Value BodyBuilder::evaluate(Operation *op, const Index &index, const Shape &guards) {
  if (!isa<ConstantOp, IotaOp>(op)) // These are shared by unrelated lines.
    (isa<CheckIndexOp>(op) ? checkLines : lines).insert(op->getLoc());
  auto operand = [&](Value value) { return element(value, index, guards); };
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](View view) { return element(op->getOperand(0), view.sourceIndex(index), guards); })
      .Case([&](Elementwise op) { return elementwise(op, index, guards); })
      .Case([&](ConstantOp op) { return constant(op); })
      .Case([&](IotaOp op) { return indexValue(index[op.getAxis()]); })
      .Case([&](SizeOp op) { return indexValue(op.getValue()); })
      .Case([&](TableOp op) {
        return kernel::LookupOp::create(b, b.getI32Type(), indexValue(index[0]),
                                        op.getValuesAttr());
      })
      .Case([&](RandomOp op) { return random(op, index); })
      .Case([&](MaterializeOp op) { return operand(op.getInput()); })
      .Case([&](ConcatOp op) { return concat(op, index, guards); })
      .Case([&](PadOp op) { return pad(op, index, guards); })
      .Case([&](GatherOp op) { return gather(op, index, guards); })
      .Case([&](CheckIndexOp op) { return checkIndex(op, index, guards); })
      .Case([&](ReduceOp op) { return reduce(op, index); })
      .Case([&](CumulativeOp op) { return scan(op, index); })
      .Case([&](SearchOp op) { return search(op, index); })
      .Case([&](SegmentSumOp op) { return segmentSum(op, index); })
      .Case([&](UpdateSliceOp op) { return updateSlice(op, index); })
      .Case([&](TransposedCopyOp op) {
        destinations[op] = {linearize({index[1], index[0]}, op.getType().getSizes())};
        return operand(op.getInput());
      })
      .Case([&](PlaceOp op) {
        Expr destination = bind(operand(op.getPositions()), op.getType().getNumElements());
        destinations[op] = {destination};
        return operand(op.getInput());
      })
      .Default([](Operation *op) -> Value {
        fail("run --tcc-decompose before fusion, which cannot take ",
             op->getName().getStringRef().str());
      });
}

Value BodyBuilder::constant(ConstantOp op) {
  Type type = scalarTypeOf(op);
  Scalar value = *constantOf(op);
  if (isa<FloatType>(type))
    return arith::ConstantOp::create(b, b.getFloatAttr(type, value.toDouble()));
  return scalarConstant(b, type, value.toInteger());
}

Value BodyBuilder::elementwise(Elementwise op, const Index &index, const Shape &guards) {
  auto operands = llvm::map_to_vector(
      op->getOperands(), [&](Value operand) { return element(operand, index, guards); });
  if (isa<SelectOp, BitcastOp>(op))
    return op.emitScalar(b, operands);
  // Narrower floats are storage formats: the arithmetic is in f32.
  for (Value &operand : operands)
    if (isa<FloatType>(operand.getType()) && operand.getType().getIntOrFloatBitWidth() < 32)
      operand = arith::ExtFOp::create(b, b.getF32Type(), operand);
  Value result = op.emitScalar(b, operands);
  Type type = scalarTypeOf(op->getResult(0));
  return result.getType() == type ? result : arith::TruncFOp::create(b, type, result);
}

Value BodyBuilder::piece(Value part, const Index &index, Shape guards, ShapeRef conditions,
                         Value otherwise) {
  Shape open;
  for (const Expr &condition : conditions) {
    if (provablyLess(condition, 0))
      return otherwise;
    if (!provablyLessOrEqual(0, condition))
      open.push_back(condition);
  }
  for (const Expr &condition : open)
    if (!llvm::is_contained(guards, condition))
      guards.push_back(condition);
  llvm::append_range(tested, open);
  Value chosen = element(part, index, guards);
  if (open.empty() || !otherwise)
    return chosen;
  return arith::SelectOp::create(b, inside(open), chosen, otherwise);
}

Value BodyBuilder::concat(ConcatOp op, const Index &index, const Shape &guards) {
  Value result;
  Index inPart = index;
  Expr &coordinate = inPart[op.getAxis()];
  for (Value part : op.getInputs()) {
    Expr size = typeOf(part).getSizes()[op.getAxis()];
    result = piece(part, inPart, guards, {coordinate, size - 1 - coordinate}, result);
    coordinate = coordinate - size;
  }
  return result ? result : arith::ConstantOp::create(b, b.getZeroAttr(scalarTypeOf(op)));
}

Value BodyBuilder::pad(PadOp op, const Index &index, const Shape &guards) {
  Expr offset = index[op.getAxis()] - op.getStart();
  Expr last = (op.getInput().getType().getSizes()[op.getAxis()] - 1) * op.getStep();
  Index source = index;
  source[op.getAxis()] = floorDiv(offset, op.getStep());
  return piece(op.getInput(), source, guards, {offset, last - offset, -mod(offset, op.getStep())},
               arith::ConstantOp::create(b, b.getZeroAttr(scalarTypeOf(op))));
}

Value BodyBuilder::gather(GatherOp op, const Index &index, const Shape &guards) {
  ArrayRef<Expr> all = index;
  int64_t axis = op.getAxis();
  int64_t rank = op.getIndices().getType().getRank();
  Value position = element(op.getIndices(), Index(all.slice(axis, rank)), guards);
  Index source(all.take_front(axis));
  source.push_back(bind(position, op.getInput().getType().getSizes()[axis]));
  llvm::append_range(source, all.drop_front(axis + rank));
  // An empty table has no element 0 for an index out of range to read.
  Shape inTable = guards;
  if (Expr last = op.getInput().getType().getSizes()[axis] - 1;
      !provablyLessOrEqual(0, last) && !llvm::is_contained(guards, last))
    inTable.push_back(last);
  return element(op.getInput(), source, inTable);
}

Value BodyBuilder::checkIndex(CheckIndexOp op, const Index &index, const Shape &guards) {
  Value position = element(op.getInput(), index, guards);
  Value valid =
      arith::CmpIOp::create(b, arith::CmpIPredicate::ult, position, indexValue(op.getSize()));
  Value passes = valid;
  if (!guards.empty())
    passes =
        arith::SelectOp::create(b, inside(guards), valid, arith::ConstantIntOp::create(b, 1, 1));
  kernel::CheckOp::create(b, passes);
  return arith::SelectOp::create(b, valid, position, indexValue(0));
}

Value BodyBuilder::random(RandomOp op, const Index &index) {
  Value seed = element(op.getState(), {0}, {});
  Value start = element(op.getState(), {1}, {});
  Value offset = arith::AddIOp::create(b, start, indexValue(op.getDraw()));
  Expr position = linearize(index, op.getType().getSizes());
  return kernel::RandomOp::create(b, b.getF32Type(), seed, offset, withoutRanges(position),
                                  boundIn(position));
}

Value BodyBuilder::reduce(ReduceOp op, const Index &index) {
  if (op.getRowTile()) // Its store does the rest.
    return element(op.getInput(), index, {});
  return kernel::ReduceOp::create(b, combinerOf(op.getKind(), op.getType().getDtype()),
                                  element(op.getInput(), index, {}));
}

Value BodyBuilder::scan(CumulativeOp op, const Index &index) {
  Value term = element(op.getInput(), index, {});
  Value factor = op.getFactors() ? element(op.getFactors(), index, {}) : Value();
  return kernel::ScanOp::create(b, term.getType(),
                                combinerOf(op.getKind(), op.getType().getDtype()), term, factor);
}

Value BodyBuilder::search(SearchOp op, const Index &index) {
  Value key = element(op.getKeys(), index, {});
  Value begin = element(op.getBegin(), index, {});
  Value end = element(op.getEnd(), index, {});
  return kernel::SearchOp::create(b, b.getI64Type(), wholeBuffer(op.getSorted()), key, begin, end,
                                  op.getSorted().getType().getNumElements());
}

Value BodyBuilder::segmentSum(SegmentSumOp op, const Index &index) {
  int64_t axis = op.getAxis();
  ShapeRef sizes = op.getInput().getType().getSizes();
  Value begin = element(op.getBegin(), {index[axis]}, {});
  Value end = element(op.getEnd(), {index[axis]}, {});
  Value segment = kernel::SegmentOp::create(b, b.getI64Type(), begin, end, sizes[axis]);
  llvm::SaveAndRestore widened(reach, product(sizes));
  Index source = index;
  source[axis] = bind(element(op.getOrder(), {bind(segment, sizes[axis])}, {}), sizes[axis]);
  Value term = element(op.getInput(), source, {});
  if (term.getType() != scalarTypeOf(op))
    term = arith::ExtFOp::create(b, scalarTypeOf(op), term);
  return kernel::SegmentSumOp::create(b, term.getType(), term, segment);
}

Value BodyBuilder::updateSlice(UpdateSliceOp op, const Index &index) {
  // It reads no element of the base, but must come after whatever writes that.
  recorded.push_back({bufferOf(op.getBase()), std::nullopt, 0});
  Index inBase = index;
  for (auto [coordinate, offset] : llvm::zip_equal(inBase, op.getOffsets()))
    coordinate = coordinate + offset;
  Shape guards;
  if (op.getStart()) {
    // A start that is out of range, at either end, becomes the one just past the last.
    Expr places = op.getNumPlaces();
    Expr &coordinate = inBase[op.getAxis()];
    Index ofStart = op.hasStartForEachSlice() ? Index{index[op.getAxis()]} : Index();
    Value start = element(op.getStart(), ofStart, {});
    Expr shift = bind(arith::MinUIOp::create(b, start, indexValue(places)), places + 1);
    if (op.hasStartForEachSlice())
      coordinate = op.getOffsets()[op.getAxis()];
    if (places != 1)
      coordinate = coordinate + shift;
    guards.push_back(places - 1 - shift);
  }
  destinations[op] = {linearize(inBase, op.getType().getSizes()), guards};
  return element(op.getUpdate(), index, {});
}

Value BodyBuilder::wholeBuffer(Value value) {
  Value stored = bufferOf(value);
  recorded.push_back({stored, std::nullopt, typeOf(stored).getNumElements()});
  return lookup(stored);
}

Expr BodyBuilder::bind(Value position, const Expr &extent) {
  auto [entry, isNew] = bindings.try_emplace({position, ExprAttr::get(b.getContext(), extent)});
  if (isNew) {
    std::string name = concatenate(kernel::SpaceOp::boundPrefix.str(), variables.size());
    variables[name] = kernel::BindOp::create(b, b.getI64Type(), position, name, extent);
    entry->second = Expr::index(name, extent);
  }
  return entry->second;
}

SmallVector<Value> BodyBuilder::boundIn(ShapeRef maps, ShapeRef more) const {
  llvm::SmallSetVector<Value, 2> used;
  for (const Expr &map : llvm::concat<const Expr>(maps, more))
    map.forEachSymbol([&](const AtomRef &symbol) {
      if (Value variable = variables.lookup(symbol->name))
        used.insert(variable);
    });
  return {used.begin(), used.end()};
}

ExprsAttr BodyBuilder::attributeOf(ShapeRef guards) const {
  return guards.empty() ? ExprsAttr() : ExprsAttr::get(b.getContext(), withoutRanges(guards));
}

Value BodyBuilder::indexValue(const Expr &map) {
  if (map.isConstant())
    return arith::ConstantIntOp::create(b, map.constantTerm(), 64);
  return kernel::IndexOp::create(b, b.getI64Type(), withoutRanges(map), boundIn(map));
}

Value BodyBuilder::inside(ShapeRef guards) {
  return kernel::InsideOp::create(b, b.getI1Type(), ShapeRef(withoutRanges(guards)),
                                  boundIn(guards));
}

Type BodyBuilder::scalarTypeOf(Value tensor) const {
  return scalarType(tensor.getContext(), typeOf(tensor).getDtype());
}

} // namespace tcc::fusion
