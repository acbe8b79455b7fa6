#pragma once

#include <functional>
#include <iosfwd>
#include <string_view>

namespace tcc {

/// Writes "WHERE: SEVERITY: TEXT". Names from a model cannot send control codes to the terminal.
void printMessage(std::ostream &messages, std::string_view where, std::string_view severity,
                  std::string_view text);

/// Starts the message for an exception that is no tcc::Error, or for a crash.
inline constexpr std::string_view internalError = "internal error, which is a fault of tcc: ";

/// Thrown to give up once a failure has been reported.
struct AlreadyReported {};

/// Reports whatever `action` throws, and returns whether it finished.
bool attempt(std::ostream &messages, const std::function<void()> &action,
             const std::function<void()> &afterInternalError = {});

} // namespace tcc
