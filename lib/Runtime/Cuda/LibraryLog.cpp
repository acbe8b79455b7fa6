#include "LibraryLog.h"

#include "tcc/Support/Json.h"

#include <cstdlib>
#include <fstream>

namespace tcc::runtime {

LibraryLog::LibraryLog() {
  if (const char *chosen = secure_getenv("TCC_LIBRARY_LOG"))
    path = chosen;
  require(path.empty() || std::ofstream(path, std::ios::app).good(), "cannot write ", path,
          ", which TCC_LIBRARY_LOG names");
}

void LibraryLog::append(std::string_view library, std::string_view fields,
                        std::string_view outcome) const {
  // One write for the line, since threads and ranks may share the file.
  std::ofstream(path, std::ios::app)
      << concatenate("{\"library\": ", quoteJson(library), ", ", fields,
                     "\"outcome\": ", quoteJson(outcome), "}\n");
}

} // namespace tcc::runtime
