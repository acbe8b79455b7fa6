#include "TuningFile.h"

#include "tcc/Support/Error.h"
#include "tcc/Support/Files.h"
#include "tcc/Support/Json.h"

#include "llvm/Support/Format.h"
#include "llvm/Support/JSON.h"

namespace tcc {

constexpr int64_t tuningVersion = 1;

TuningFile TuningFile::read(const std::filesystem::path &path) {
  MappedFile mapped(path);
  llvm::StringRef bytes = mapped.bytes();
  bytes.consume_front("\xEF\xBB\xBF");
  JsonDocument document(bytes, path.string());
  Json root = document.root();
  require(root.isObject() && root.find("tcc_tuning"), path.string(),
          " is not a file from tcc tune");
  require(root["tcc_tuning"].asInt() == tuningVersion, path.string(),
          " is from a later release of tcc; run tcc tune again");
  auto text = [](Json json) { return std::string(json.asString()); };
  TuningFile file{text(root["device"]), static_cast<int>(root["arch"].asInt()),
                  text(root["libraries"]), text(root["program"]), root["finished"].asBool()};
  for (auto [key, entry] : root["choices"].members()) {
    Choice &choice = file.choices[std::string(key)];
    choice.use = text(entry["use"]);
    if (std::optional<Json> times = entry.find("microseconds"))
      for (auto [candidate, time] : times->members())
        choice.microseconds.emplace(candidate, time.asDouble());
    if (std::optional<Json> reasons = entry.find("rejected"))
      for (auto [candidate, reason] : reasons->members())
        choice.rejected.emplace(candidate, text(reason));
  }
  return file;
}

void TuningFile::write(const std::filesystem::path &path) const {
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::json::OStream json(stream, /*IndentSize=*/2);
  auto writeChoice = [&](const Choice &choice) {
    json.attribute("use", choice.use);
    json.attributeObject("microseconds", [&] {
      for (const auto &[candidate, time] : choice.microseconds) {
        json.attributeBegin(candidate);
        json.rawValue([&](llvm::raw_ostream &number) { number << llvm::format("%.2f", time); });
        json.attributeEnd();
      }
    });
    if (!choice.rejected.empty())
      json.attributeObject("rejected", [&] {
        for (const auto &[candidate, reason] : choice.rejected)
          json.attribute(candidate,
                         llvm::json::isUTF8(reason) ? reason : llvm::json::fixUTF8(reason));
      });
  };
  json.object([&] {
    json.attribute("tcc_tuning", tuningVersion);
    json.attribute("device", device);
    json.attribute("arch", arch);
    json.attribute("libraries", libraries);
    json.attribute("program", program);
    json.attribute("finished", isFinished);
    json.attributeObject("choices", [&] {
      for (const auto &[key, choice] : choices)
        json.attributeObject(key, [&] { writeChoice(choice); });
    });
  });
  writeFileAtomically(path, text + "\n");
}

} // namespace tcc
