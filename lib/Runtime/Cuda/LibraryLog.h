#pragma once

#include "tcc/Support/DType.h"
#include "tcc/Support/JsonWriter.h"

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
    JsonWriter json;
    json.object([&] {
      json.attribute("library", library);
      problem.forEachField([&]<typename T>(const char *name, const T &value) {
        if constexpr (std::is_same_v<T, DType>)
          json.attribute(name, nameOf(value));
        else if constexpr (std::ranges::range<T>)
          json.attribute(name, value);
        else
          json.attribute(name, static_cast<int64_t>(value));
      });
      json.attribute("outcome", outcome);
    });
    append(json.str());
  }

private:
  void append(const std::string &line) const;

  std::string path;
};

} // namespace tcc::runtime
