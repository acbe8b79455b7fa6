#include "tcc/Object/CustomOps.h"

#include "CustomTables.h"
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

/// The fields of an abi::CustomValue.
struct Row {
  llvm::Constant *build(Tables &tables, StringRef name, BufferRow buffer) const {
    return tables.record<abi::CustomValue>(
        {tables.string(name), int64_t{kind}, type ? static_cast<int64_t>(type.getDtype()) : 0,
         tables.sizes(type ? type.getSizes() : ShapeRef()), buffer(tensor), tables.size(size), bits,
         string ? tables.string(string) : tables.null()});
  }

  tcc_op_kind kind = TCC_OP_NONE;
  Value tensor;
  prim::TensorType type;
  Expr size = 0;
  int64_t bits = 0;
  StringAttr string;
};

Row tensorRow(Value buffer, Type type) {
  return {.kind = TCC_OP_TENSOR, .tensor = buffer, .type = cast<prim::TensorType>(type)};
}

Row scalarRow(Attribute value) {
  if (auto truth = dyn_cast<BoolAttr>(value))
    return {.kind = TCC_OP_INT, .bits = truth.getValue()};
  if (auto integer = dyn_cast<IntegerAttr>(value))
    return {.kind = TCC_OP_INT, .bits = integer.getInt()};
  if (auto size = dyn_cast<prim::ExprAttr>(value))
    return {.kind = TCC_OP_INT, .size = size.getValue()};
  if (auto real = dyn_cast<FloatAttr>(value))
    return {.kind = TCC_OP_FLOAT, .bits = llvm::bit_cast<int64_t>(real.getValueAsDouble())};
  if (auto text = dyn_cast<StringAttr>(value))
    return {.kind = TCC_OP_STRING, .string = text};
  return {};
}

void requireConsistent(plan::CustomOp call) {
  FunctionType signature = call.getSignature();
  auto fits = [](TypeRange types, ValueRange buffers) {
    return llvm::equal(types, buffers, [](Type type, Value buffer) {
      auto tensor = dyn_cast<prim::TensorType>(type);
      return tensor && tensor.getDtype() == prim::typeOf(buffer).getDtype();
    });
  };
  require(call.getNames().size() == call.getValues().size() &&
              llvm::count_if(call.getValues(), llvm::IsaPred<UnitAttr>) ==
                  signature.getNumInputs() &&
              fits(signature.getInputs(), call.getInputs()) &&
              fits(signature.getResults(), call.getOutputs()),
          "a call of ", call.getCallee().str(), " does not fit its signature");
}

} // namespace

std::map<std::string, plan::CustomOp> customSymbolsOf(const plan::Signature &signature,
                                                      StringRef modelName) {
  std::map<std::string, plan::CustomOp> calls;
  for (plan::Signature::Entry entry : signature.entries) {
    for (auto call : entry.function.getOps<plan::CustomOp>()) {
      requireConsistent(call);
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

llvm::Constant *describeCustomCall(plan::CustomOp call, Tables &tables, BufferRow buffer) {
  FunctionType signature = call.getSignature();
  Tables::Rows arguments, results;
  unsigned next = 0;
  for (auto [name, value] : llvm::zip_equal(call.getNames(), call.getValues())) {
    bool isTensor = isa<UnitAttr>(value);
    Row row =
        isTensor ? tensorRow(call.getInputs()[next], signature.getInput(next)) : scalarRow(value);
    arguments.push_back(row.build(tables, cast<StringAttr>(name), buffer));
    next += isTensor;
  }
  for (auto [output, type] : llvm::zip_equal(call.getOutputs(), signature.getResults()))
    results.push_back(tensorRow(output, type).build(tables, "", buffer));

  std::string symbol = prim::customSymbol(call.getCallee());
  return tables.record<abi::CustomCall>({tables.string(symbol), tables.external(symbol),
                                         tables.table<abi::CustomValue>(arguments),
                                         tables.table<abi::CustomValue>(results)});
}

} // namespace tcc
