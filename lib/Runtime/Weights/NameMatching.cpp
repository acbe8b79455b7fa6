#include "NameMatching.h"

#include "tcc/Support/Error.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>

namespace tcc::runtime {
namespace {

using Matches = std::vector<std::vector<std::string>>;

constexpr std::string_view digits = "0123456789";

/// The model's name `model + rest` is the checkpoint's `checkpoint + rest`.
struct Renaming {
  std::string_view model, checkpoint;
  auto operator<=>(const Renaming &) const = default;
};

/// Where a wrapper's prefix could end. One never includes a number, so that no layer is taken for
/// another.
std::vector<size_t> prefixLengths(std::string_view name) {
  std::vector<size_t> lengths = {0};
  for (size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.', dot + 1)) {
    if (name.find_first_not_of(digits, lengths.back()) == dot)
      break;
    lengths.push_back(dot + 1);
  }
  return lengths;
}

class Matcher {
public:
  Matcher(const std::vector<NamedTensor> &tensors, const std::vector<std::string> &checkpointNames)
      : tensors(tensors), available(checkpointNames.begin(), checkpointNames.end()) {}

  /// The change of prefix that match() has taken.
  Renaming chosen;

  Matches match() {
    Matches exact = apply({});
    size_t exactCount = 0;
    for (const auto &names : exact)
      exactCount += names.size();
    if (exactCount == available.size() ||
        std::ranges::none_of(exact, &std::vector<std::string>::empty))
      return exact;

    std::map<Renaming, size_t> counts = countPairs();
    size_t most = exactCount;
    for (const auto &counted : counts)
      most = std::max(most, counted.second);
    if (most == exactCount)
      return exact;

    const Renaming *best = nullptr;
    Matches renamed;
    for (const auto &[renaming, count] : counts) {
      if (count < most)
        continue;
      if (!best) {
        best = &renaming;
        renamed = apply(renaming);
      } else if (apply(renaming) != renamed) {
        rejectAsAmbiguous(*best, renaming);
      }
    }
    chosen = *best;
    return addLeftovers(std::move(renamed), exact, *best);
  }

private:
  Matches apply(const Renaming &renaming) const {
    Matches matches(tensors.size());
    for (size_t i = 0; i < tensors.size(); ++i)
      for (const std::string &name : tensors[i].names) {
        if (!name.starts_with(renaming.model))
          continue;
        std::string renamed = std::string(renaming.checkpoint) + name.substr(renaming.model.size());
        if (available.contains(renamed))
          matches[i].push_back(std::move(renamed));
      }
    return matches;
  }

  /// The longest text that every name of the model's state_dict starts with.
  std::string_view commonStart() const {
    std::optional<std::string_view> common;
    for (const NamedTensor &tensor : tensors)
      for (std::string_view name : tensor.names)
        if (tensor.inStateDict)
          common = {name.begin(), std::ranges::mismatch(name, common.value_or(name)).in1};
    return common.value_or("");
  }

  /// How many names each renaming pairs. One prefix replaces another only if it wraps the whole
  /// model: otherwise any layer would stand in for any other.
  std::map<Renaming, size_t> countPairs() const {
    std::unordered_map<std::string_view, std::vector<std::string_view>> prefixesBefore;
    for (std::string_view name : available)
      for (size_t length : prefixLengths(name))
        prefixesBefore[name.substr(length)].push_back(name.substr(0, length));

    std::string_view wrappers = commonStart();
    std::map<Renaming, size_t> counts;
    for (const NamedTensor &tensor : tensors)
      for (std::string_view name : tensor.names)
        for (size_t length : prefixLengths(name)) {
          std::string_view prefix = name.substr(0, length);
          for (std::string_view theirs : prefixesBefore[name.substr(length)])
            if (theirs != prefix && (theirs.empty() || wrappers.starts_with(prefix)))
              ++counts[{prefix, theirs}];
        }
    return counts;
  }

  /// Equal names pair what the renaming left, such as a head beside a renamed body.
  static Matches addLeftovers(Matches renamed, const Matches &exact, const Renaming &renaming) {
    std::set<std::string> taken;
    for (const auto &names : renamed)
      taken.insert(names.begin(), names.end());
    for (size_t i = 0; i < exact.size(); ++i)
      for (const std::string &name : exact[i]) {
        if (taken.contains(name))
          continue;
        if (!renamed[i].empty() && name.starts_with(renaming.model))
          rejectAsAmbiguous(renaming, {});
        renamed[i].push_back(name);
      }
    return renamed;
  }

  [[noreturn]] static void rejectAsAmbiguous(const Renaming &one, const Renaming &other) {
    auto describe = [](const Renaming &renaming) {
      return concatenate("the model's '", renaming.model, "*' as its '", renaming.checkpoint, "*'");
    };
    fail("its names fit the model in two ways, with ", describe(one), " and with ", describe(other),
         "; save the weights under the model's own names, or choose a dict in a file from "
         "torch.save with FILE:KEY");
  }

  const std::vector<NamedTensor> &tensors;
  std::set<std::string_view> available;
};

std::string withoutComponent(const std::string &name, std::string_view component) {
  std::string dotted = "." + name, pattern = concatenate(".", component, ".");
  for (size_t at = dotted.find(pattern); at != std::string::npos; at = dotted.find(pattern, at))
    dotted.erase(at, pattern.size() - 1);
  return dotted.substr(1);
}

/// Takes the attributes by which wrappers hold a module out of both lists of names. One stays if
/// it is all that tells two names apart.
void unwrap(std::vector<NamedTensor> &tensors, std::vector<std::string> &checkpointNames) {
  std::vector<std::string *> ours, theirs;
  for (NamedTensor &tensor : tensors)
    for (std::string &name : tensor.names)
      ours.push_back(&name);
  theirs.reserve(checkpointNames.size());
  for (std::string &name : checkpointNames)
    theirs.push_back(&name);
  for (std::string_view wrapper :
       {"_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module", "_fpw_module",
        "_forward_module", "_original_module", "_module", "module"}) {
    auto staysDistinct = [&](const std::vector<std::string *> &names) {
      std::unordered_map<std::string, const std::string *> seen;
      return std::ranges::all_of(names, [&](const std::string *name) {
        return *seen.emplace(withoutComponent(*name, wrapper), name).first->second == *name;
      });
    };
    if (staysDistinct(ours) && staysDistinct(theirs))
      for (const auto *names : {&ours, &theirs})
        for (std::string *name : *names)
          *name = withoutComponent(*name, wrapper);
  }
}

/// The numbers that the model's names have, as in "layers.3.weight", "fc2.bias" or "weight_ih_l1".
class Numbering {
public:
  explicit Numbering(const std::vector<NamedTensor> &tensors) {
    for (const NamedTensor &tensor : tensors)
      for (std::string_view name : tensor.names) {
        if (tensor.inStateDict)
          kinds.insert(kindOf(name));
        for (auto [start, end] : numbersIn(name)) {
          members.insert(name.substr(0, end));
          if (tensor.inStateDict)
            lists.insert(name.substr(0, start));
        }
      }
  }

  /// Whether `name` is a weight like the model's, in a list of the model's, at a number that the
  /// model lacks.
  bool goesBeyond(std::string_view name) const {
    return kinds.contains(kindOf(name)) &&
           std::ranges::any_of(numbersIn(name), [&](std::pair<size_t, size_t> number) {
             return lists.contains(name.substr(0, number.first)) &&
                    !members.contains(name.substr(0, number.second));
           });
  }

private:
  /// Where each starts and ends.
  static std::vector<std::pair<size_t, size_t>> numbersIn(std::string_view name) {
    std::vector<std::pair<size_t, size_t>> numbers;
    for (size_t start = name.find_first_of(digits); start != std::string_view::npos;
         start = name.find_first_of(digits, numbers.back().second))
      numbers.emplace_back(start, std::min(name.find_first_not_of(digits, start), name.size()));
    return numbers;
  }

  /// The last part of a name, without its digits.
  static std::string kindOf(std::string_view name) {
    std::string kind(name.substr(name.rfind('.') + 1));
    std::erase_if(kind, [](char c) { return digits.find(c) != std::string_view::npos; });
    return kind;
  }

  std::set<std::string> kinds;
  /// The starts of names, up to a number and through it.
  std::set<std::string_view> lists, members;
};

/// Whether `name` is a bias, or a quantization scale, of a weight that the model has.
bool amendsWeight(std::string_view name, const std::set<std::string> &modelNames) {
  size_t start = name.rfind('.') + 1;
  return (name.substr(start) == "bias" || name.substr(start).starts_with("weight_scale")) &&
         modelNames.contains(concatenate(name.substr(0, start), "weight"));
}

} // namespace

NameMatches matchNames(const std::vector<NamedTensor> &tensors,
                       const std::vector<std::string> &checkpointNames) {
  std::vector<NamedTensor> ours = tensors;
  std::vector<std::string> theirs = checkpointNames;
  unwrap(ours, theirs);
  std::map<std::string, std::string> spellings;
  for (size_t i = 0; i < theirs.size(); ++i)
    spellings.emplace(theirs[i], checkpointNames[i]);

  Matcher matcher(ours, theirs);
  NameMatches matches{matcher.match()};
  std::set<std::string> taken;
  for (std::vector<std::string> &names : matches.names)
    for (std::string &name : names) {
      taken.insert(name);
      name = spellings.at(name);
    }

  Numbering numbering(ours);
  std::set<std::string> modelNames;
  for (const NamedTensor &tensor : ours)
    modelNames.insert(tensor.names.begin(), tensor.names.end());
  auto isLacking = [&](std::string_view name) {
    return numbering.goesBeyond(name) || amendsWeight(name, modelNames);
  };
  auto [model, checkpoint] = matcher.chosen;
  for (const auto &[name, spelling] : spellings)
    if (!taken.contains(name) &&
        (isLacking(name) || (name.starts_with(checkpoint) &&
                             isLacking(concatenate(model, name.substr(checkpoint.size()))))))
      matches.ofExtraLayers.push_back(spelling);
  return matches;
}

} // namespace tcc::runtime
