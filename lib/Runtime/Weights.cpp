#include "Weights.h"

#include "Failure.h"
#include "NameMatching.h"
#include "WeightSource.h"
#include "tcc/Runtime/Convert.h"

namespace tcc::runtime {
namespace {

/// A piece of state, and where its value will come from.
struct Assignment {
  const State::Tensor *tensor;
  WeightSource *source = nullptr;
  std::vector<std::string> names; ///< In the source. Several for a tied parameter.

  const abi::Port &port() const { return tensor->port; }
  const std::vector<int64_t> &shape() const { return tensor->shape; }
  bool isMissing() const { return !source && !tensor->isReady(); }
};

void assignFrom(WeightSource &source, std::vector<Assignment> &assignments) {
  std::vector<NamedTensor> wanted;
  wanted.reserve(assignments.size());
  for (const Assignment &assignment : assignments)
    wanted.push_back({namesOf(assignment.port()), isInStateDict(assignment.port())});
  std::vector<std::string> names = source.names();
  std::vector<std::vector<std::string>> matches;
  try {
    matches = matchNames(wanted, names);
  } catch (const Error &error) {
    fail(source.path(), ": ", error.what());
  }

  // Ignoring a wrong file would leave the model with the weights of an earlier one.
  bool mayHoldNone = source.isExportedProgram() && (names.empty() || wanted.empty());
  if (!mayHoldNone && std::ranges::all_of(matches, &std::vector<std::string>::empty))
    fail(source.path(), " holds none of the model's tensors: it has ",
         names.empty() ? "none at all" : "names such as '" + names[0] + "'", ", and the model has ",
         wanted.empty() ? "no weights" : "names such as '" + wanted[0].names[0] + "'");

  for (size_t i = 0; i < matches.size(); ++i) {
    std::erase_if(matches[i], [&](const std::string &name) { return !source.hasData(name); });
    if (!matches[i].empty()) {
      assignments[i].source = &source;
      assignments[i].names = std::move(matches[i]);
    }
  }
}

/// Throws if the value cannot be loaded. Converts only what it must to find out.
void verify(const Assignment &assignment) {
  DType dtype = dtypeOf(assignment.port());
  std::string firstScratch, scratch;
  std::optional<std::string_view> first;
  for (const std::string &name : assignment.names) {
    TensorView view = assignment.source->read(name);
    const std::vector<int64_t> &shape = view.layout.sizes;
    require(shape == assignment.shape(), "it has shape ", formatShape(shape), " there and ",
            formatShape(assignment.shape()), " in the model");
    require(!isFloat(dtype) || !isInteger(view.layout.dtype), "it is ", nameOf(view.layout.dtype),
            " there and ", nameOf(dtype), " in the model, and quantized weights are not supported");
    // Such a file keeps a scale beside each weight, and loading it alone would drop that.
    require(isFloat8(dtype) || !isFloat8(view.layout.dtype), "it is ", nameOf(view.layout.dtype),
            " there and ", nameOf(dtype), " in the model, and quantized weights are not supported");
    if (isFloat(dtype) && assignment.names.size() == 1)
      return;
    std::string_view values = denseAs(dtype, view, first ? scratch : firstScratch);
    if (!first)
      first = values;
    require(values.data() == first->data() || values == *first, "the model ties it to '", name,
            "', which has other values there; export or compile it without that tie");
  }
}

/// --tie flags that would give `lost` the value of a parameter like it, if there are only a few.
std::string suggestTies(const Assignment &lost, const std::vector<Assignment> &assignments) {
  constexpr int mostSuggestions = 3;
  std::string flags;
  int count = 0;
  for (const Assignment &other : assignments)
    if (other.source && other.port().role == TCC_ROLE_PARAMETER && other.shape() == lost.shape() &&
        other.port().dtype == lost.port().dtype)
      flags +=
          concatenate(count++ ? " or" : "", " --tie=", lost.port().name, "=", other.port().name);
  return count <= mostSuggestions ? flags : "";
}

/// Every missing tensor with its remedy, or nothing.
std::string describeMissing(const std::vector<Assignment> &assignments) {
  std::string weights, ties, others;
  bool foundAnyWeight = false;
  for (const Assignment &assignment : assignments) {
    bool isWeight = isInStateDict(assignment.port());
    foundAnyWeight |= isWeight && assignment.source;
    if (!assignment.isMissing())
      continue;
    (isWeight ? weights : others) +=
        concatenate("\n  ", assignment.port().name, " ", formatShape(assignment.shape()));
    if (assignment.port().role == TCC_ROLE_PARAMETER)
      if (std::string flags = suggestTies(assignment, assignments); !flags.empty())
        ties += "\n " + flags;
  }

  std::string text;
  if (!weights.empty()) {
    text += "\nthese weights are missing:" + weights + "\n";
    text += foundAnyWeight
                ? "Add a file that holds them. If one is tied to another weight, which a model "
                  "exported without weights does not record, compile with --tie=NAME=OTHER."
                : "Give safetensors files or a Hugging Face folder with --weights or to "
                  "tcc_model_load_weights. A model exported on the meta device holds none itself.";
    if (!ties.empty())
      text += " By their shapes, these could be meant:" + ties;
  }
  if (!others.empty())
    text +=
        "\nthese constants and non-persistent buffers are missing:" + others +
        "\nFiles of weights do not hold them, so load the .pt2 file too. If it was exported on the "
        "meta device, put real tensors in its ExportedProgram's constants[NAME] before "
        "torch.export.save, or add a safetensors file with these names.";
  return text;
}

void verifyAll(const std::vector<Assignment> &assignments) {
  std::string problems;
  for (const Assignment &assignment : assignments) {
    try {
      verify(assignment);
    } catch (const Error &error) {
      problems += concatenate("\n'", assignment.names[0], "' in ", assignment.source->path(),
                              " does not fit ", describe(assignment.port()), ": ", error.what());
    }
  }
  problems += describeMissing(assignments);
  require(problems.empty(), "cannot load the weights:", problems);
}

} // namespace

void loadWeights(const State &state, const std::vector<std::filesystem::path> &paths) {
  std::vector<Assignment> assignments;
  for (const State::Tensor &tensor : state.values()) {
    if (!isModuleState(tensor.port))
      continue;
    tensor.address(); // Throws if there is no memory to load into.
    assignments.push_back({&tensor});
  }

  std::list<WeightSource> sources;
  failingWith(TCC_BAD_WEIGHTS, [&] {
    for (const std::filesystem::path &path : paths)
      assignFrom(sources.emplace_back(path), assignments);
    verifyAll(assignments);
  });

  std::string scratch;
  for (const Assignment &assignment : assignments)
    if (assignment.source)
      state.write(*assignment.tensor,
                  denseAs(dtypeOf(assignment.port()), assignment.source->read(assignment.names[0]),
                          scratch));
}

} // namespace tcc::runtime
