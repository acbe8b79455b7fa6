#include "Examples.h"

#include "tcc/Support/Error.h"

using namespace mlir;
using tcc::prim::Role;

namespace tcc::importer {

/// Empty unless the file has `count` of them that tcc can read.
static std::vector<Pt2Tensor> examplesOf(Pt2Archive &archive, size_t count) {
  try {
    if (std::vector<Pt2Tensor> examples = archive.exampleInputs(); examples.size() == count)
      return examples;
    return {};
  } catch (const Error &) {
    return {};
  }
}

void requireSeparateExamples(Block &body, ArrayRef<prim::Port> ports, Pt2Archive &archive) {
  auto portOf = [&](BlockArgument argument) -> const prim::Port & {
    return ports[argument.getArgNumber()];
  };
  auto inputs = llvm::filter_to_vector(body.getArguments(), [&](BlockArgument argument) {
    return portOf(argument).role == Role::Input &&
           portOf(argument).meaning == prim::Meaning::Tensor;
  });
  std::optional<std::vector<Pt2Tensor>> examples;
  for (BlockArgument unread : body.getArguments()) {
    const prim::Port &port = portOf(unread);
    const auto *place = llvm::find(inputs, unread);
    bool isInput = place != inputs.end();
    if (!unread.use_empty() || (!isInput && port.role != Role::Parameter))
      continue;
    if (!examples)
      examples = examplesOf(archive, inputs.size());
    for (auto [index, input] : llvm::enumerate(inputs)) {
      bool isAlike = input.getType() == unread.getType();
      if (examples->empty()) {
        require(!isInput || !isAlike || !input.hasNUsesOrMore(2) ||
                    input.getArgNumber() < unread.getArgNumber(),
                "the model never reads its input '", port.name,
                "', as if one tensor was the example "
                "for it and for '",
                portOf(input).name,
                "', and the file has no example inputs that "
                "could tell; pass a clone() or leave that input out and export again, or use "
                "tcc.export");
        continue;
      }
      const Pt2Tensor &example = (*examples)[index];
      bool isSame = isInput ? example.object == (*examples)[place - inputs.begin()].object
                            : example.isParameter && isAlike;
      require(!isSame || input.use_empty(), "one tensor was both the ", nameOf(port.role).str(),
              " '", port.name, "' and the input '", portOf(input).name,
              "' in the example, so export made the model read the second for both; pass a clone() "
              "and export again, or use tcc.export");
    }
  }
}

} // namespace tcc::importer
