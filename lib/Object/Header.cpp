#include "tcc/Object/CustomOps.h"
#include "tcc/Object/GeneratedHeader.h"
#include "tcc/Object/HostCode.h"
#include "tcc/Runtime/Abi.h"
#include "tcc/Support/Error.h"
#include "tcc/Target/Identifiers.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

using llvm::StringRef;

namespace tcc {
namespace {

using plan::Signature;
using prim::Role;

constexpr StringRef headerTemplate =
    R"(@start@ Link with libtcc_runtime, unless the model is a shared library.
 *
 * Tensors are in device memory: dense, row-major and aligned to 16 bytes. A call queues its work
 * on `stream`, and waits for it only in a while_loop or when ranks first meet. After
 * a failure, tcc_last_error() says why. */
#ifndef TCC_MODEL_@name@_H
#define TCC_MODEL_@name@_H

#include <tcc/runtime.h>@includes@

#if TCC_ABI_VERSION < @version@
#error "@name@ needs a newer tcc runtime"
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct @name@_model @name@_model;
extern const tcc_program @name@_program;
@sizes@
/* `options` may be NULL. */
tcc_status @name@_create(const tcc_options *options, @name@_model **out_model);
void @name@_destroy(@name@_model *model);

/* The same model, for the tcc_model functions of tcc/runtime.h. */
static inline tcc_model *@name@_base(@name@_model *model) {
  return (tcc_model *)model;
}

/* `path` is a .pt2 file, a file from safetensors or torch.save, or a Hugging Face folder. */
static inline tcc_status @name@_load_weights(@name@_model *model, const char *path) {
  return tcc_model_load_weights(@name@_base(model), &path, 1);
}
@memory@@entries@
/* Waits for `stream`, and reports any index out of range since the last check. */
static inline tcc_status @name@_check(@name@_model *model, tcc_stream stream) {
  return tcc_model_check(@name@_base(model), stream);
}
@custom@
#ifdef __cplusplus
}
#endif

#endif
)";

StringRef cTypeOf(DType dtype) {
  switch (dtype) {
  case DType::Bool:
  case DType::U8:
    return "uint8_t";
  case DType::I8:
    return "int8_t";
  case DType::I16:
    return "int16_t";
  case DType::I32:
    return "int32_t";
  case DType::I64:
    return "int64_t";
  case DType::F16:
  case DType::BF16:
  case DType::F8E4M3:
  case DType::F8E5M2:
    return "void";
  case DType::F32:
    return "float";
  case DType::F64:
    return "double";
  }
  llvm_unreachable("unknown element type");
}

struct Parameter {
  std::string type;
  std::string name;
  std::string comment;
};

class HeaderWriter {
public:
  HeaderWriter(const Signature &signature, StringRef name) : signature(signature), name(name) {
    for (const std::string &fixed : {name.lower() + "_model", std::string("model"),
                                     std::string("saved"), std::string("stream")})
      names.claim(fixed);
    for (const Signature::Entry &entry : signature.entries)
      for (Signature::Argument argument : entry.arguments)
        if (!tensorNames.contains(argument.tensor))
          tensorNames[argument.tensor] = claimName(signature.tensors[argument.tensor]);
  }

  std::string write() {
    for (const Signature::Symbol &symbol : signature.symbols)
      sizeParameters.push_back({"int64_t ", names.claim(symbol.atom->name), describe(symbol)});
    llvm::StringMap<std::string> fields = {
        {"name", name.str()}, {"version", std::to_string(abi::version)}, {"sizes", sizeMacros()}};
    fields["start"] = generatedHeaderStart;
    fields["memory"] = memoryFunctions();
    for (const Signature::Entry &entry : signature.entries)
      fields["entries"] += "\n" + prototype(entry);
    fields["custom"] = declareCustomOps(signature, name);
    fields["includes"] = fields["custom"].empty() ? "" : "\n#include <tcc/custom_op.h>";

    std::string text;
    bool isField = false;
    for (StringRef piece : llvm::split(headerTemplate, '@')) {
      text += isField ? fields.at(piece) : piece;
      isField = !isField;
    }
    return text;
  }

private:
  std::string claimName(const Signature::Tensor &tensor) {
    return names.claim(tensor.primal ? "grad_" + tensorNames.at(*tensor.primal) : tensor.port.name);
  }

  std::string sizeMacros() const {
    plan::MemoryOp memory = signature.memory;
    std::string text;
    auto define = [&](const char *what, const Expr &bytes) {
      if (bytes.isConstant())
        text += concatenate("#define ", name.upper(), "_", what, "_BYTES ", bytes, "\n");
    };
    define("WORKSPACE", memory.getWorkspace());
    if (signature.hasBackward())
      define("SAVED", memory.getSaved());
    return text.empty() ? "" : "\n" + text;
  }

  /// With run-time sizes, these take the place of the macros.
  std::string memoryFunctions() {
    if (sizeParameters.empty())
      return "";
    std::string declared, listed;
    for (const Parameter &size : sizeParameters) {
      declared += (listed.empty() ? "" : ", ") + size.type + size.name;
      listed += (listed.empty() ? "" : ", ") + size.name;
    }
    return llvm::formatv(R"(
/* The bytes of workspace, and of `saved`, that a call with these sizes needs. */
static inline tcc_status {0}_memory({1}, tcc_memory_info *{3}) {{
  const int64_t {4}[] = {{{2}};
  return tcc_program_memory(&{0}_program, {4}, {3});
}

/* Grows the model's own workspace to serve these sizes. A call never does. */
static inline tcc_status {0}_reserve({0}_model *model, {1}) {{
  const int64_t {4}[] = {{{2}};
  return tcc_model_reserve({0}_base(model), {4});
}
)",
                         name, declared, listed, names.claim("out_info"), names.claim("sizes"))
        .str();
  }

  static std::string describe(const Signature::Symbol &symbol) {
    const Atom &atom = *symbol.atom;
    std::string text = concatenate("at least ", atom.range.min);
    if (atom.range.max != Interval::unbounded)
      text += concatenate(", at most ", atom.range.max);
    if (atom.divisor > 1)
      text += concatenate(", a multiple of ", atom.divisor);
    return text;
  }

  Parameter parameterFor(Signature::Argument argument) const {
    const Signature::Tensor &tensor = signature.tensors[argument.tensor];
    const std::string &identifier = tensorNames.at(argument.tensor);
    std::string comment =
        concatenate(nameOf(tensor.type.getDtype()), toString(tensor.type.getSizes()));
    if (!tensor.primal && identifier != tensor.port.name)
      comment += ", called " + tensor.port.name + " in the model";
    if (tensor.port.meaning == prim::Meaning::Sizes)
      comment += ", how much of each dimension of the output above is not padding";
    if (argument.written)
      comment += tensor.updated ? ", changed in place" : ", written";
    return {
        concatenate(argument.written ? "" : "const ", cTypeOf(tensor.type.getDtype()).str(), " *"),
        identifier, comment};
  }

  std::string summaryOf(StringRef entry) const {
    if (entry == prim::stepName)
      return "One training step: the loss, its gradients and the update. If the loss is not "
             "finite\n"
             " * or an index is out of range, no parameter, buffer or optimizer state changes. See "
             "also\n"
             " * tcc_model_skipped_steps, tcc_model_set_hyperparameter and "
             "tcc_model_save_checkpoint.";
    if (entry == prim::accumulateName)
      return "Keeps the gradients of a micro-batch. The next step updates as one large batch of\n"
             " * those kept and its own would.";
    if (entry == prim::backwardName)
      return "Overwrites the gradients, given those of the outputs. The parameters' gradients "
             "stay\n"
             " * in the model: see tcc_model_gradient.";
    if (!signature.hasBackward())
      return "Runs the model.";
    std::vector<std::string> kept = {"the parameters", "`saved`"};
    for (Signature::Argument argument : signature.entries.back().arguments)
      if (signature.tensors[argument.tensor].port.role == Role::Input)
        kept.push_back("`" + tensorNames.at(argument.tensor) + "`");
    return "Runs the model. The outputs are the caller's to overwrite. These must stay unchanged\n"
           " * until backward: " +
           llvm::join(kept, ", ") + ".";
  }

  std::string prototype(const Signature::Entry &entry) const {
    mlir::func::FuncOp function = entry.function;
    bool isBackward = function.getName() == prim::backwardName;
    std::vector<Parameter> parameters = {{name.str() + "_model *", "model"}};
    for (Signature::Argument argument : entry.arguments)
      parameters.push_back(parameterFor(argument));
    llvm::append_range(parameters, sizeParameters);
    if (signature.hasBackward()) {
      plan::MemoryOp memory = signature.memory;
      std::string size = memory.getSaved().isConstant() ? name.upper() + "_SAVED_BYTES"
                                                        : "see " + name.str() + "_memory";
      parameters.push_back(isBackward ? Parameter{"const void *", "saved", "as forward left it"}
                                      : Parameter{"void *", "saved", size + ", written"});
    }

    size_t width = 0;
    for (const Parameter &parameter : parameters)
      width = std::max(width, parameter.type.size() + parameter.name.size() + 1);
    std::string text = concatenate("/* ", summaryOf(function.getName()), " */\ntcc_status ",
                                   name.str(), "_", function.getName().str(), "(\n");
    for (const Parameter &parameter : parameters) {
      std::string line = parameter.type + parameter.name + ",";
      if (!parameter.comment.empty())
        line +=
            std::string(width - line.size(), ' ') + " /* " + commentText(parameter.comment) + " */";
      text += "    " + line + "\n";
    }
    return text + "    tcc_stream stream);\n";
  }

  const Signature &signature;
  StringRef name;
  ParameterNames names;
  std::map<size_t, std::string> tensorNames;
  std::vector<Parameter> sizeParameters;
};

} // namespace

std::string writeHeader(const Signature &signature, StringRef name) {
  return HeaderWriter(signature, name).write();
}

} // namespace tcc
