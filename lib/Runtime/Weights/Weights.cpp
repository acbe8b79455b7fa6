#include "Weights.h"

#include "AdapterConfig.h"
#include "Failure.h"
#include "LostTies.h"
#include "Quantize.h"
#include "WeightFit.h"
#include "WeightSource.h"
#include "tcc/Formats/Paths.h"
#include "tcc/Support/Convert.h"

#include <set>

namespace tcc::runtime {
namespace {

/// A piece of state, and where its value will come from.
struct Assignment {
  const State::Tensor *tensor;
  std::shared_ptr<WeightSource> source;
  std::vector<std::string> names; ///< In the source. Several for a tied parameter.
  /// The source is an export of this model, whose weights are often not the trained ones.
  bool isFromExport = false;
  Part part = Part::Whole; ///< What the source is to the model.

  const abi::Port &port() const { return tensor->port; }
  const std::vector<int64_t> &shape() const { return tensor->shape; }
  bool isMissing() const { return !source && !tensor->isReady(); }
  bool isGiven() const { return source && !isFromExport; }
  TensorView values() const { return source->read(names[0]); }
  /// A model's own checkpoint has the bytes of a quantized weight.
  bool needsQuantizing() const {
    return port().quantizedBits != 0 && values().layout.sizes != shape();
  }
  /// As the model holds them.
  std::string_view bytes(std::string &scratch) const {
    if (needsQuantizing())
      return scratch = quantize(quantizationOf(port()), values());
    return denseAs(dtypeOf(port()), values(), scratch);
  }
};

/// Ignoring a wrong file would leave the model with the weights of an earlier one.
void requireAnyMatch(const WeightSource &source, const NameMatches &matches,
                     const std::vector<Assignment> &assignments) {
  std::vector<std::string> names = source.names();
  bool mayHoldNone = source.isExportedProgram() && (names.empty() || assignments.empty());
  if (!mayHoldNone && std::ranges::all_of(matches.names, &std::vector<std::string>::empty))
    fail(source.path(), " holds none of the model's tensors: it has ",
         names.empty() ? "none at all" : "names such as '" + names[0] + "'", ", and the model has ",
         assignments.empty() ? "no weights"
                             : concatenate("names such as '", assignments[0].port().name, "'"));
}

/// Transformers loads both from a folder that holds an adapter beside its base.
std::vector<std::filesystem::path> withAdapters(const std::vector<std::filesystem::path> &paths) {
  std::vector<std::filesystem::path> all;
  for (const std::filesystem::path &path : paths) {
    all.push_back(path);
    std::filesystem::path adapter = path / adapterWeightsName;
    if (std::error_code ignored; exists(adapter, ignored) && weightsAt(path) != adapter)
      all.push_back(adapter);
  }
  return all;
}

/// Throws if the source's tensors would mean something else under the model's adapter.
void requireSameAdapter(const WeightSource &source, Part part, const AdapterConfig &own) {
  if (part == Part::Base)
    own.requireUnchangedBase(source.path());
  else if (auto other = source.adapterConfig())
    own.requireSameEffect(other->first, other->second);
}

/// Returns the source's names in layers that the model lacks.
std::vector<std::string> assignFrom(const std::shared_ptr<WeightSource> &source, bool isFirst,
                                    const WeightFit &fit, const AdapterConfig &adapter,
                                    std::vector<Assignment> &assignments) {
  Part part = source->omitsBase() ? Part::Adapter : fit.adapter().partIn(source->names());
  requireSameAdapter(*source, part, adapter);
  NameMatches matches;
  try {
    matches = fit.match(source->names());
  } catch (const Error &error) {
    fail(source->path(), ": ", error.what());
  }
  requireAnyMatch(*source, matches, assignments);

  // A later export that has values for only some weights would be mixed with the first.
  bool isWeightless = source->isWeightless();
  std::vector<bool> isPresent(assignments.size());
  for (size_t i = 0; i < assignments.size(); ++i) {
    std::vector<std::string> &names = matches.names[i];
    bool mayLackData = !names.empty() && (isFirst || isWeightless);
    std::erase_if(names, [&](const std::string &name) { return !source->hasData(name); });
    isPresent[i] = !names.empty() || mayLackData;
  }
  bool isExport = source->isExportedProgram() && fit.servesAnEntry(isPresent);

  for (size_t i = 0; i < assignments.size(); ++i) {
    Assignment &assignment = assignments[i];
    // The buffers that a file without weights keeps must not replace trained ones.
    bool yields = isWeightless && isInStateDict(assignment.port()) && !assignment.isMissing();
    // A base has the untrained values of the heads and biases that its adapter holds.
    yields |= part == Part::Base && assignment.part == Part::Adapter;
    if (!matches.names[i].empty() && !yields)
      assignment = {assignment.tensor, source, std::move(matches.names[i]), isExport, part};
  }
  std::erase_if(matches.ofExtraLayers,
                [&](const std::string &name) { return source->isOutsideGraph(name); });
  return matches.ofExtraLayers;
}

/// Throws if the value cannot be loaded. Converts only what it must to find out.
void verify(const Assignment &assignment) {
  DType dtype = dtypeOf(assignment.port());
  std::vector<int64_t> wanted = assignment.shape();
  if (assignment.source && assignment.needsQuantizing()) {
    TensorView view = assignment.values();
    requireQuantizable(quantizationOf(assignment.port()), view);
    dtype = view.layout.dtype;
    wanted = view.layout.sizes;
  }
  std::string firstScratch, scratch;
  std::optional<std::string_view> first;
  for (const std::string &name : assignment.names) {
    TensorView view = assignment.source->read(name);
    const std::vector<int64_t> &shape = view.layout.sizes;
    require(shape == wanted, "it has shape ", formatShape(shape), " there and ",
            formatShape(wanted), " in the model");
    require(!isFloat(dtype) || !isInteger(view.layout.dtype), "it is ", nameOf(view.layout.dtype),
            " there and ", nameOf(dtype), " in the model, and quantized weights are not supported");
    // Such a file keeps a scale beside each weight, and loading it alone would drop that.
    require(isFloat8(dtype) || !isFloat8(view.layout.dtype), "it is ", nameOf(view.layout.dtype),
            " there and ", nameOf(dtype), " in the model, and quantized weights are not supported");
    if (isFloat(dtype))
      requireNoOverflow(dtype, view);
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
    foundAnyWeight |= isWeight && assignment.isGiven();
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
                : "Give files of weights or a Hugging Face folder with --weights or to "
                  "tcc_model_load_weights. A model exported on the meta device holds none itself.";
    if (!ties.empty())
      text += " By their shapes, these could be meant:" + ties;
  }
  if (!others.empty())
    text += "\nthese constants and non-persistent buffers are missing:" + others +
            "\nFiles of weights do not hold them, so load the .pt2 file first. If it was exported "
            "on the "
            "meta device, put real tensors in its ExportedProgram's constants[NAME] before "
            "torch.export.save, or add a safetensors file with these names.";
  return text;
}

std::string describeMisfits(const std::vector<Assignment> &assignments) {
  std::string problems;
  for (const Assignment &assignment : assignments) {
    try {
      verify(assignment);
    } catch (const Error &error) {
      problems += concatenate("\n'", assignment.names[0], "' in ", assignment.source->path(),
                              " does not fit ", describe(assignment.port()), ": ", error.what());
    }
  }
  return problems;
}

/// What would keep a value from the export or from before, beside weights from the files. A base
/// and its adapter each count as a whole.
std::vector<std::string> findUncovered(const WeightFit &fit,
                                       const std::vector<Assignment> &assignments) {
  auto partOf = [&](size_t i) { return fit.adapter().isOfAdapter(i) ? Part::Adapter : Part::Base; };
  std::set<Part> given;
  for (size_t i = 0; i < assignments.size(); ++i) {
    const Assignment &assignment = assignments[i];
    if (assignment.isGiven() && isInStateDict(assignment.port()))
      given.insert(assignment.part == Part::Whole ? partOf(i) : assignment.part);
  }
  std::vector<std::string> names;
  for (size_t i = 0; i < assignments.size(); ++i) {
    const Assignment &assignment = assignments[i];
    if (given.contains(partOf(i)) && fit.mustBeGiven(i) && !assignment.isGiven() &&
        !assignment.isMissing())
      names.emplace_back(assignment.port().name);
  }
  return names;
}

std::vector<LoadedParameter> possiblyTied(const std::vector<Assignment> &assignments) {
  std::vector<LoadedParameter> parameters;
  for (const Assignment &assignment : assignments)
    if (assignment.source && (assignment.port().flags & TCC_PORT_MAY_BE_TIED) &&
        assignment.tensor->bytes > 0)
      parameters.push_back({assignment.port(), assignment.values()});
  return parameters;
}

/// A master weight starts from the file's value, not from the parameter's rounding of it.
void loadMasters(State &state, const std::vector<Assignment> &assignments) {
  std::map<std::string, const Assignment *> byMasterName;
  for (const Assignment &assignment : assignments)
    if (assignment.source)
      byMasterName[concatenate(abi::masterPrefix, assignment.port().name)] = &assignment;
  for (const State::Tensor &master : state.values()) {
    auto found = byMasterName.find(master.port.name);
    if (master.port.role != TCC_ROLE_OPTIMIZER || found == byMasterName.end())
      continue;
    const Assignment &parameter = *found->second;
    auto read = [parameter, dtype = dtypeOf(master.port)] {
      std::string scratch;
      return std::string(denseAs(dtype, parameter.values(), scratch));
    };
    state.restore(master, read());
    state.unsentShards.erase(&master);
    if (master.isSharded() && state.hasReplicas() && state.group()->rank() == 0 &&
        parameter.values().layout.dtype != dtypeOf(parameter.port()))
      state.unsentShards[&master] = read;
  }
}

} // namespace

void loadWeights(State &state, const abi::Program &program,
                 const std::vector<std::filesystem::path> &paths, uint64_t flags) {
  std::vector<Assignment> assignments;
  for (const State::Tensor &tensor : state.values()) {
    if (!isModuleState(tensor.port))
      continue;
    tensor.address(); // Throws if there is no memory to load into.
    assignments.push_back({&tensor});
  }

  failingWith(TCC_BAD_WEIGHTS, [&] {
    WeightFit fit(program);
    std::string extraLayers;
    AdapterConfig adapter(program);
    std::vector<std::filesystem::path> sources =
        fit.adapter().hasAdapter() ? withAdapters(paths) : paths;
    for (const std::filesystem::path &path : sources)
      extraLayers +=
          describeExtraLayers(path, assignFrom(std::make_shared<WeightSource>(path),
                                               &path == sources.data(), fit, adapter, assignments));
    std::string problems = describeMisfits(assignments) + describeMissing(assignments);
    if (!(flags & TCC_WEIGHTS_PARTIAL))
      problems += describeUncovered(findUncovered(fit, assignments)) + extraLayers;
    if (problems.empty() && !(flags & TCC_WEIGHTS_SEPARATE))
      problems = describeLostTies(possiblyTied(assignments));
    require(problems.empty(), "cannot load the weights:", problems);
  });

  std::string scratch;
  for (const Assignment &assignment : assignments) {
    if (!assignment.source)
      continue;
    const State::Tensor &tensor = *assignment.tensor;
    state.restore(tensor, assignment.bytes(scratch));
    if (tensor.isSharded() && state.hasReplicas() && state.group()->rank() == 0)
      state.unsentShards[&tensor] = [assignment] {
        std::string own;
        return std::string(assignment.bytes(own));
      };
  }
  loadMasters(state, assignments);
}

} // namespace tcc::runtime
