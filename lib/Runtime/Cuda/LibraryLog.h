#pragma once

#include "tcc/Support/DType.h"
#include "tcc/Support/Error.h"

#include <ranges>
#include <string>

namespace tcc::runtime {

/// The file that TCC_LIBRARY_LOG names, if any. It gets a line of JSON for each problem that a
/// library is asked to plan, and for each candidate that it then refuses to run.
class LibraryLog {
public:
  /// Throws tcc::Error if the file cannot be written.
  LibraryLog();

  /// `Problem` has a `forEachField`.
  template <typename Problem>
  void add(std::string_view library, Problem problem, std::string_view outcome) const {
    if (path.empty())
      return;
    std::string fields;
    problem.forEachField([&](const char *name, const auto &value) {
      fields += concatenate('"', name, "\": ", toJson(value), ", ");
    });
    append(library, fields, outcome);
  }

private:
  template <typename T> static std::string toJson(const T &value) {
    if constexpr (std::ranges::range<T>) {
      std::string elements;
      for (const auto &element : value)
        elements += (elements.empty() ? "" : ", ") + toJson(element);
      return "[" + elements + "]";
    } else if constexpr (std::is_same_v<T, DType>) {
      return concatenate('"', nameOf(value), '"');
    } else {
      return std::to_string(static_cast<int64_t>(value));
    }
  }

  void append(std::string_view library, std::string_view fields, std::string_view outcome) const;

  std::string path;
};

} // namespace tcc::runtime
