#include "tcc/Object/Tables.h"

#include "tcc/Support/Error.h"

#include "llvm/IR/IRBuilder.h"

using llvm::Constant;
using llvm::Value;

namespace tcc {
namespace {

/// Turns size expressions into 64-bit arithmetic, each part once.
class ExprLowering {
public:
  ExprLowering(llvm::IRBuilder<> &builder, llvm::StringMap<Value *> symbols)
      : builder(builder), symbols(std::move(symbols)) {}

  Value *lower(const Expr &e) {
    if (auto known = lowered.find(e); known != lowered.end())
      return known->second;
    Value *sum = constant(e.constantTerm());
    for (const Term &term : e.terms()) {
      Value *product = constant(term.coefficient);
      for (const AtomRef &factor : term.factors)
        product = multiply(lower(*factor), product);
      sum = builder.CreateBinaryIntrinsic(llvm::Intrinsic::sadd_sat, product, sum);
    }
    return lowered[e] = sum;
  }

private:
  Value *constant(int64_t value) {
    return llvm::ConstantInt::getSigned(builder.getInt64Ty(), value);
  }

  /// It saturates, so that a size that overflows cannot pass for a small one.
  Value *multiply(Value *lhs, Value *rhs) {
    return builder.CreateIntrinsic(llvm::Intrinsic::smul_fix_sat, {lhs->getType()},
                                   {lhs, rhs, builder.getInt32(0)});
  }

  Value *lower(const Atom &atom) {
    if (atom.kind == Atom::Kind::Symbol) {
      require(symbols.contains(atom.name), "the size ", atom.name,
              " cannot be read from the shape of any input");
      return symbols.at(atom.name);
    }
    Value *lhs = lower(atom.lhs);
    Value *rhs = lower(atom.rhs);
    if (atom.kind == Atom::Kind::Min || atom.kind == Atom::Kind::Max)
      return builder.CreateBinaryIntrinsic(
          atom.kind == Atom::Kind::Min ? llvm::Intrinsic::smin : llvm::Intrinsic::smax, lhs, rhs);

    Value *zero = constant(0);
    Value *divisor = builder.CreateSelect(builder.CreateICmpEQ(rhs, zero), constant(1), rhs);
    Value *remainder = builder.CreateSRem(lhs, divisor);
    Value *inexact = builder.CreateICmpNE(remainder, zero);
    Value *signsDiffer = builder.CreateICmpSLT(builder.CreateXor(remainder, divisor), zero);
    Value *roundedUp = builder.CreateAnd(inexact, signsDiffer);
    if (atom.kind == Atom::Kind::Mod)
      return builder.CreateAdd(remainder, builder.CreateSelect(roundedUp, divisor, zero));
    Value *quotient = builder.CreateSDiv(lhs, divisor);
    return builder.CreateSub(quotient, builder.CreateZExt(roundedUp, lhs->getType()));
  }

  llvm::IRBuilder<> &builder;
  llvm::StringMap<Value *> symbols;
  std::unordered_map<Expr, Value *, ExprHash> lowered;
};

} // namespace

Constant *Tables::integer(int64_t value) {
  return llvm::ConstantInt::getSigned(llvm::Type::getInt64Ty(module.getContext()), value);
}

llvm::GlobalVariable *Tables::global(Constant *value, llvm::Align alignment) {
  auto *variable = new llvm::GlobalVariable(module, value->getType(), /*isConstant=*/true,
                                            llvm::GlobalValue::PrivateLinkage, value);
  variable->setAlignment(alignment);
  return variable;
}

Words Tables::tableOf(llvm::ArrayRef<Constant *> rows, size_t stride) {
  using Table = abi::Table<int64_t>;
  Constant *data = null();
  if (!rows.empty())
    data = global(llvm::ConstantStruct::getAnon(rows), llvm::Align::Of<int64_t>());
  return record<Table>()
      .set(&Table::data, data)
      .set(&Table::count, rows.size() * sizeof(int64_t) / stride)
      .set(&Table::stride, stride)
      .words();
}

abi::Size Tables::size(const Expr &value) {
  if (std::optional<int64_t> constant = value.asConstant(); constant && *constant >= 0)
    return *constant;
  auto [slot, isNew] = slotOf.try_emplace(value, slotCount());
  if (isNew)
    slots.push_back(value);
  return abi::slotSize(slot->second);
}

Constant *Tables::string(llvm::StringRef text) {
  Constant *&known = strings[text];
  if (!known)
    known = blob(text, llvm::Align());
  return known;
}

Constant *Tables::blob(llvm::StringRef bytes, llvm::Align alignment) {
  return global(llvm::ConstantDataArray::getString(module.getContext(), bytes), alignment);
}

Constant *Tables::external(llvm::StringRef symbol) {
  llvm::IRBuilder<> types(module.getContext());
  return llvm::cast<Constant>(
      module.getOrInsertFunction(symbol, types.getInt32Ty(), types.getPtrTy()).getCallee());
}

Constant *Tables::null() {
  return llvm::ConstantPointerNull::get(llvm::PointerType::getUnqual(module.getContext()));
}

Constant *Tables::evaluator(llvm::ArrayRef<std::string> symbols) {
  if (slots.empty())
    return null();
  llvm::IRBuilder<> builder(module.getContext());
  llvm::Type *word = builder.getInt64Ty();
  auto *type =
      llvm::FunctionType::get(builder.getVoidTy(), {builder.getPtrTy(), builder.getPtrTy()},
                              /*isVarArg=*/false);
  auto *function =
      llvm::Function::Create(type, llvm::Function::InternalLinkage, "evaluate", module);
  builder.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "", function));

  llvm::StringMap<Value *> values;
  for (auto [index, symbol] : llvm::enumerate(symbols))
    values[symbol] =
        builder.CreateLoad(word, builder.CreateConstGEP1_64(word, function->getArg(0), index));
  ExprLowering lowering(builder, std::move(values));
  for (auto [index, slot] : llvm::enumerate(slots)) {
    Value *value = lowering.lower(slot);
    builder.CreateStore(value, builder.CreateConstGEP1_64(word, function->getArg(1), index));
  }
  builder.CreateRetVoid();
  return function;
}

} // namespace tcc
