#include "AdapterConfig.h"

#include "tcc/Support/Error.h"
#include "tcc/Support/Json.h"

#include <iomanip>
#include <map>

namespace tcc::runtime {
namespace {

constexpr const char *notSet = "not set";

/// Equal for equal values. PEFT's releases write an option that is off as false, as null, as an
/// empty collection, or not at all.
std::string spell(const std::optional<Json> &value) {
  if (!value || value->isNull())
    return notSet;
  if (value->isBool())
    return value->asBool() ? "true" : notSet;
  if (value->isNumber())
    return concatenate(std::setprecision(15), value->asDouble());
  if (value->isString())
    return quoteJson(value->asString());
  std::string items;
  if (value->isArray()) {
    for (const Json &element : value->elements())
      items += ", " + spell(element);
  } else {
    std::vector<Json::Member> members = value->members();
    for (const auto &[key, member] : std::map(members.begin(), members.end()))
      items += concatenate(", ", quoteJson(key), ": ", spell(member));
  }
  return items.empty() ? notSet : concatenate("{", items.substr(2), "}");
}

/// PiSSA and its like move a part of each base weight into the adapter.
std::string initializationFromBase(const Json &config) {
  std::optional<Json> method = config.find("init_lora_weights");
  for (std::string_view independent : {"gaussian", "orthogonal", "eva"})
    if (!method || !method->isString() || method->asString() == independent)
      return notSet;
  return spell(method);
}

std::map<std::string, std::string> effectOf(std::string_view text, const std::string &name) {
  JsonDocument document(text, name);
  std::map<std::string, std::string> effect;
  for (const char *key : {"peft_type", "r", "lora_alpha", "rank_pattern", "alpha_pattern",
                          "use_rslora", "use_dora", "layer_replication", "alora_invocation_tokens"})
    effect[key] = spell(document.root().find(key));
  effect["init_lora_weights"] = initializationFromBase(document.root());
  return effect;
}

} // namespace

AdapterConfig::AdapterConfig(const abi::Program &program)
    : whyUnknown("the model has no record of a LoRA adapter; wrap it with PEFT, and save it with "
                 "tcc.export, since torch.export loses the adapter's configuration") {
  for (abi::Setting setting : program.settings) {
    if (setting.flag != adapterSetting)
      continue;
    JsonDocument document(setting.value, "the model's record of its adapter");
    if (std::optional<Json> refusal = document.root().find("refusal")) {
      whyUnknown = refusal->asString();
      return;
    }
    text = document.root()["config"].asString();
    for (const auto &[key, name] : document.root()["tensors"].members())
      tensors.emplace_back(key, name.asString());
  }
}

void AdapterConfig::requireSameEffect(std::string_view otherText,
                                      const std::string &otherName) const {
  if (text.empty())
    return;
  std::map<std::string, std::string> other = effectOf(otherText, otherName);
  std::string differences;
  for (const auto &[key, value] : effectOf(text, adapterConfigName))
    if (other[key] != value)
      differences +=
          concatenate("\n  ", key, " is ", other[key], " there, and ", value, " in the model");
  require(differences.empty(), otherName,
          " is of an adapter with another configuration:", differences,
          "\nExport the model with that configuration.");
}

void AdapterConfig::requireUnchangedBase(const std::string &baseName) const {
  if (text.empty())
    return;
  std::string method = initializationFromBase(JsonDocument(text, adapterConfigName).root());
  require(method == notSet, baseName, " has the base as it was before init_lora_weights=", method,
          " made an adapter from it; export the model with its weights, and load those");
}

} // namespace tcc::runtime
