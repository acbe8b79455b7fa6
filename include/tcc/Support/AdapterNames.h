/// How PEFT names the tensors of a LoRA model: in the model, and in the files of its two parts.
#pragma once

#include <string>
#include <string_view>

namespace tcc {

/// The files of an adapter's folder.
inline constexpr const char *adapterConfigName = "adapter_config.json";
inline constexpr const char *adapterWeightsName = "adapter_model.safetensors";
/// The setting in which an object keeps what tcc.export has recorded of its adapter, as JSON.
inline constexpr std::string_view adapterSetting = "adapter";

struct AdapterName {
  /// Takes a name in the model, such as "q_proj.lora_A.default.weight".
  explicit AdapterName(std::string_view name);

  /// Such as "default". It is empty for a tensor of the base.
  std::string adapter;
  /// As PEFT's save_pretrained spells it.
  std::string inAdapterFile;
  /// As the model did before PEFT wrapped its layers. It is empty for what LoRA adds.
  std::string inBaseFile;
  /// For the adapter's copy of a module, the base's tensor that it was copied from.
  std::string original;

  bool isOfAdapter() const { return !adapter.empty(); }
  bool isLora() const { return inBaseFile.empty(); }
};

/// Whether a name in a file is one of LoRA's, as PEFT's save_pretrained spells them.
bool isInAdapterFile(std::string_view name);

} // namespace tcc
