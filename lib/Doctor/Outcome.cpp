#include "Outcome.h"

#include "tcc/Support/Files.h"
#include "tcc/Support/Printable.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

namespace tcc::selftest {

llvm::json::Value toJSON(const Outcome &outcome) {
  return llvm::json::Object{{"status", outcome.status},
                            {"message", printable(outcome.message, "\n")},
                            {"device", printable(outcome.device)},
                            {"simulated", outcome.isSimulated},
                            {"error_share", outcome.errorShare},
                            {"speed", outcome.speed}};
}

bool fromJSON(const llvm::json::Value &json, Outcome &outcome, llvm::json::Path path) {
  llvm::json::ObjectMapper keys(json, path);
  return keys && keys.map("status", outcome.status) && keys.map("message", outcome.message) &&
         keys.map("device", outcome.device) && keys.map("simulated", outcome.isSimulated) &&
         keys.map("error_share", outcome.errorShare) && keys.map("speed", outcome.speed);
}

std::string describe(const std::string &rung, const std::string &subject, const Outcome &outcome) {
  bool hasFailed = outcome.status == Outcome::failed;
  std::string text =
      llvm::formatv("  {0,-9}{1,-24}{2}", hasFailed ? "FAILED" : outcome.status, rung,
                    hasFailed || outcome.message.empty() ? subject : outcome.message);
  if (hasFailed)
    for (llvm::StringRef line : llvm::split(llvm::StringRef(outcome.message).rtrim(), '\n'))
      text += "\n           " + printable(line);
  return text + "\n";
}

void writeJson(const std::filesystem::path &path, const llvm::json::Value &json) {
  writeFileAtomically(path, llvm::formatv("{0:2}\n", json).str());
}

} // namespace tcc::selftest
