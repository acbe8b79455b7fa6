#include "tcc/Object/CustomOps.h"

#include "prim/Custom.h"
#include "tcc/Support/Error.h"
#include "tcc/Target/Identifiers.h"

using namespace mlir;

namespace tcc {
namespace {

std::string describe(Type type) {
  auto tensor = cast<prim::TensorType>(type);
  return concatenate(nameOf(tensor.getDtype()), toString(tensor.getSizes()));
}

std::string describe(Attribute value) {
  if (auto size = dyn_cast<prim::ExprAttr>(value))
    return concatenate(size.getValue());
  std::string text;
  llvm::raw_string_ostream stream(text);
  value.print(stream, /*elideType=*/true);
  return text;
}

std::string commentOn(plan::CustomOp call) {
  std::string text = concatenate("/* Define this for the custom op ", commentText(call.getCallee()),
                                 ". Its first call passes:\n");
  auto addLine = [&](StringRef name, const std::string &what) {
    text += " *   " + commentText(name.str() + ": " + what) + "\n";
  };
  size_t tensors = 0;
  for (auto [name, value] : llvm::zip_equal(call.getNames(), call.getValues()))
    addLine(cast<StringAttr>(name), isa<UnitAttr>(value)
                                        ? describe(call.getSignature().getInput(tensors++))
                                        : describe(value));
  for (auto [index, type] : llvm::enumerate(call.getSignature().getResults()))
    addLine(concatenate("results[", index, "]"), describe(type) + ", written");
  return text + " */\n";
}

bool isTakenByModel(StringRef symbol, StringRef modelName) {
  constexpr StringLiteral suffixes[] = {"accumulate", "backward",     "base",    "check",  "create",
                                        "destroy",    "load_weights", "forward", "memory", "model",
                                        "program",    "reserve",      "step"};
  return symbol.consume_front(modelName) && symbol.consume_front("_") &&
         llvm::is_contained(suffixes, symbol);
}

} // namespace

std::map<std::string, plan::CustomOp> customSymbolsOf(const plan::Signature &signature,
                                                      StringRef modelName) {
  std::map<std::string, plan::CustomOp> calls;
  for (plan::Signature::Entry entry : signature.entries) {
    for (auto call : entry.function.getOps<plan::CustomOp>()) {
      std::string name = call.getCallee().str(), symbol = prim::customSymbol(name);
      plan::CustomOp first = calls.try_emplace(symbol, call).first->second;
      require(first.getCallee() == name, "the custom ops ", first.getCallee().str(), " and ", name,
              " would both be the C function ", symbol, "; rename one");
      require(!isTakenByModel(symbol, modelName), "the custom op ", name, " would be ", symbol,
              ", which the model's header declares; rename the op or the object");
    }
  }
  return calls;
}

std::string declareCustomOps(const plan::Signature &signature, StringRef modelName) {
  std::string text;
  for (const auto &[symbol, call] : customSymbolsOf(signature, modelName))
    text += concatenate("\n", commentOn(call), "int ", symbol, "(const tcc_op_call *call);\n");
  return text;
}

} // namespace tcc
