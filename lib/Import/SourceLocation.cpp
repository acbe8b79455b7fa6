#include "SourceLocation.h"

#include "llvm/ADT/StringExtras.h"

#include <algorithm>

using namespace mlir;

namespace tcc::importer {

bool isInsideTorch(StringRef file) {
  std::string path = "/" + file.str();
  std::ranges::replace(path, '\\', '/');
  constexpr StringLiteral marks[] = {"-packages/torch/", "/torch/nn/",       "/torch/_",
                                     "/torch/amp/",      "/torch/autograd/", "/torch/export/",
                                     "/torch/fx/",       "/torch/utils/"};
  return llvm::any_of(marks, [&](StringRef mark) { return StringRef(path).contains(mark); });
}

StringRef metadataOfNode(const Json &node, std::string_view key) {
  std::optional<Json> metadata = node.find("metadata");
  std::optional<Json> found = metadata ? metadata->find(key) : std::nullopt;
  return found ? found->asString() : "";
}

StringRef pythonFunctionOf(const Json &node) {
  return metadataOfNode(node, "torch_fn").rsplit('.').second; // "add__1;method_descriptor.add_"
}

SmallVector<Frame> framesOfNode(const Json &node) {
  SmallVector<Frame> frames;
  bool awaitsSource = false;
  for (StringRef text : llvm::split(metadataOfNode(node, "stack_trace"), '\n')) {
    text = text.trim();
    if (!text.consume_front("File \"")) {
      if (std::exchange(awaitsSource, false))
        frames.back().source = text;
      continue;
    }
    auto [file, rest] = text.split("\", line ");
    unsigned line = 0;
    awaitsSource = !rest.consumeInteger(10, line) && !file.starts_with("<eval_with_key>");
    if (awaitsSource)
      frames.push_back({file, line, rest.split(", in ").second, {}});
  }
  return frames;
}

Location usersLine(MLIRContext &context, ArrayRef<Frame> frames) {
  if (frames.empty())
    return UnknownLoc::get(&context);
  auto users = std::find_if(frames.rbegin(), frames.rend(),
                            [](const Frame &frame) { return !isInsideTorch(frame.file); });
  const Frame &best = users == frames.rend() ? frames.back() : *users;
  return FileLineColLoc::get(&context, best.file, best.line, 0);
}

Location locationOfNode(MLIRContext &context, const Json &node) {
  Location line = usersLine(context, framesOfNode(node));
  // "key,path,class" for each enclosing module, joined by ";".
  StringRef stack = metadataOfNode(node, "nn_module_stack");
  StringRef path = stack.substr(stack.rfind(';') + 1).split(',').second.split(',').first;
  return path.empty() ? line : NameLoc::get(StringAttr::get(&context, path), line);
}

} // namespace tcc::importer
