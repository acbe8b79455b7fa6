// Control flow and addresses. Index arithmetic is in Indices.cpp.
#include "FunctionWriter.h"

#include "tcc/Support/Error.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace tcc::emit {

int64_t storedBytes(Type element) { return llvm::divideCeil(element.getIntOrFloatBitWidth(), 8); }

Value FunctionWriter::both(Value x, Value y) {
  if (!x || !y)
    return x ? x : y;
  return arith::AndIOp::create(b, x, y);
}

Value FunctionWriter::choose(Value condition, Value ifTrue, Value ifFalse) {
  if (!condition || ifTrue == ifFalse)
    return ifTrue;
  return arith::SelectOp::create(b, condition, ifTrue, ifFalse);
}

void FunctionWriter::within(Region &region, llvm::function_ref<void()> body) {
  OpBuilder::InsertionGuard restore(b);
  b.setInsertionPointToStart(&region.front());
  scopes.emplace_back();
  body();
  scopes.pop_back();
}

void FunctionWriter::when(Value condition, llvm::function_ref<void()> body) {
  if (!condition)
    return body();
  within(scf::IfOp::create(b, condition, /*withElseRegion=*/false).getThenRegion(), body);
}

Values FunctionWriter::orZeros(Value condition, TypeRange types,
                               llvm::function_ref<Values()> body) {
  if (!condition)
    return body();
  auto zero = [&](Type type) -> Value { return arith::ConstantOp::create(b, b.getZeroAttr(type)); };
  return orElse(condition, llvm::map_to_vector<8>(types, zero), body);
}

Values FunctionWriter::orElse(Value condition, const Values &otherwise,
                              llvm::function_ref<Values()> body) {
  if (!condition)
    return body();
  auto branch =
      scf::IfOp::create(b, ValueRange(otherwise).getTypes(), condition, /*withElseRegion=*/true);
  within(branch.getThenRegion(), [&] { scf::YieldOp::create(b, body()); });
  within(branch.getElseRegion(), [&] { scf::YieldOp::create(b, otherwise); });
  return Values(branch.getResults());
}

Values FunctionWriter::loop(Value begin, Value end, int64_t step, const Expr &extent,
                            const Values &initial,
                            llvm::function_ref<Values(const Expr &, Values)> body) {
  auto repeat = scf::ForOp::create(b, begin, end, constant(step, end.getType()), initial);
  within(repeat.getRegion(), [&] {
    Values next = body(variable(repeat.getInductionVar(), extent),
                       llvm::to_vector_of<Value, 8>(repeat.getRegionIterArgs()));
    if (!initial.empty())
      scf::YieldOp::create(b, next);
  });
  return Values(repeat.getResults());
}

Values FunctionWriter::loop(const Expr &begin, const Expr &end, int64_t step, const Values &initial,
                            llvm::function_ref<Values(const Expr &, Values)> body) {
  Type type = typeFor(end + step);
  return loop(value(begin, type), value(end, type), step, end, initial, body);
}

Value FunctionWriter::lookUp(DenseI32ArrayAttr table, Value position) {
  Type element = b.getI32Type();
  LLVM::GlobalOp &array = tables[table];
  if (OpBuilder outside(module, std::prev(module->end())); !array)
    array = LLVM::GlobalOp::create(
        outside, b.getLoc(), LLVM::LLVMArrayType::get(element, table.size()), /*isConstant=*/true,
        LLVM::Linkage::Internal, concatenate(name, "_table", tables.size()),
        outside.getI32TensorAttr(table), /*alignment=*/16, addressSpace);
  Value start = LLVM::AddressOfOp::create(b, array);
  position = arith::MinUIOp::create(b, position, constant(table.size() - 1, position.getType()));
  return LLVM::LoadOp::create(b, element,
                              LLVM::GEPOp::create(b, start.getType(), element, start, position));
}

Value FunctionWriter::addressOf(Value pointer, Type element, const Expr &index) {
  // The constant goes last, where it becomes the instruction's offset.
  for (const Expr &part : {index - index.constantTerm(), Expr(index.constantTerm())})
    if (part != 0)
      pointer = LLVM::GEPOp::create(b, pointer.getType(), element, pointer,
                                    ValueRange(value(part, b.getI64Type())));
  return pointer;
}

} // namespace tcc::emit
