#include "EntryPoints.h"

#include "ModelSymbols.h"

#include "llvm/IR/IRBuilder.h"

using llvm::Constant;
using llvm::StringRef;
using tcc::plan::Signature;

namespace tcc {
namespace {

class FunctionBuilder {
public:
  FunctionBuilder(llvm::Module &module, StringRef name)
      : module(module), name(name), builder(module.getContext()) {}

  void defineCreate(Constant *program) {
    llvm::Function *function = begin("create", status(), {pointer(), pointer()});
    builder.CreateRet(
        call("tcc_model_create", status(), {program, function->getArg(0), function->getArg(1)}));
  }

  void defineDestroy() {
    llvm::Function *function = begin("destroy", builder.getVoidTy(), {pointer()});
    call("tcc_model_destroy", builder.getVoidTy(), {function->getArg(0)});
    builder.CreateRetVoid();
  }

  void defineEntry(const Signature &signature, unsigned index) {
    const Signature::Entry &entry = signature.entries[index];
    size_t tensorCount = entry.arguments.size();
    llvm::SmallVector<llvm::Type *> types(1 + tensorCount, pointer());
    types.append(entry.symbols.size(), builder.getInt64Ty());
    types.append(entry.backward ? 2 : 1, pointer());

    llvm::Function *function = begin(entry.name(), status(), types);
    auto all = llvm::to_vector_of<llvm::Value *>(llvm::make_pointer_range(function->args()));
    llvm::Value *tensors = array(llvm::ArrayRef(all).slice(1, tensorCount));
    // The runtime takes a value for each symbol of the program, and reads only the entry's.
    llvm::SmallVector<llvm::Value *> values(signature.symbols.size(), builder.getInt64(0));
    for (auto [place, symbol] : llvm::enumerate(entry.symbols))
      values[symbol] = all[1 + tensorCount + place];
    llvm::Value *sizes = array(values);
    llvm::Value *saved = entry.backward ? all[all.size() - 2] : null();
    builder.CreateRet(
        call("tcc_model_call", status(),
             {all.front(), builder.getInt32(index), tensors, sizes, saved, all.back()}));
  }

private:
  llvm::Type *status() { return builder.getInt32Ty(); }
  llvm::PointerType *pointer() { return builder.getPtrTy(); }
  llvm::Value *null() { return llvm::ConstantPointerNull::get(pointer()); }

  llvm::Function *begin(StringRef suffix, llvm::Type *result, llvm::ArrayRef<llvm::Type *> types) {
    auto *function =
        llvm::Function::Create(llvm::FunctionType::get(result, types, /*isVarArg=*/false),
                               llvm::Function::ExternalLinkage, name + "_" + suffix, module);
    builder.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "", function));
    return function;
  }

  llvm::Value *call(StringRef callee, llvm::Type *result, llvm::ArrayRef<llvm::Value *> arguments) {
    auto types = llvm::map_to_vector(arguments, [](llvm::Value *v) { return v->getType(); });
    auto *type = llvm::FunctionType::get(result, types, /*isVarArg=*/false);
    return builder.CreateCall(module.getOrInsertFunction(callee, type), arguments);
  }

  llvm::Value *array(llvm::ArrayRef<llvm::Value *> values) {
    if (values.empty())
      return null();
    llvm::Type *element = values.front()->getType();
    llvm::Value *memory = builder.CreateAlloca(llvm::ArrayType::get(element, values.size()));
    for (auto [index, value] : llvm::enumerate(values))
      builder.CreateStore(value, builder.CreateConstGEP1_64(element, memory, index));
    return memory;
  }

  llvm::Module &module;
  StringRef name;
  llvm::IRBuilder<> builder;
};

} // namespace

void defineEntryPoints(llvm::Module &module, StringRef name, const Signature &signature,
                       Constant *program) {
  suffixesOfModel(signature); // It refuses an entry whose C name is taken.
  FunctionBuilder functions(module, name);
  functions.defineCreate(program);
  functions.defineDestroy();
  for (unsigned index = 0; index < signature.entries.size(); ++index)
    functions.defineEntry(signature, index);
}

} // namespace tcc
