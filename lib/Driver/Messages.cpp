#include "Messages.h"

#include "tcc/Support/Error.h"
#include "tcc/Support/Printable.h"

#include <filesystem>

namespace tcc {

void printMessage(std::ostream &messages, std::string_view where, std::string_view severity,
                  std::string_view text) {
  std::string line = concatenate(where, ": ", severity, ": ", text, "\n");
  messages << printable(line, "\n\t") << std::flush;
}

bool attempt(std::ostream &messages, const std::function<void()> &action,
             const std::function<void()> &afterInternalError) {
  auto report = [&](std::string_view text) { printMessage(messages, "tcc", "error", text); };
  try {
    action();
    return true;
  } catch (const AlreadyReported &) {
    return false;
  } catch (const Error &error) {
    report(error.what());
  } catch (const std::filesystem::filesystem_error &error) {
    report(concatenate(error.path1().string(), ": ", error.code().message()));
  } catch (const std::bad_alloc &) {
    report("out of memory");
  } catch (const std::exception &error) {
    report(concatenate(internalError, error.what()));
    if (afterInternalError)
      afterInternalError();
  }
  return false;
}

} // namespace tcc
