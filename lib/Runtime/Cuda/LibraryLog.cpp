#include "LibraryLog.h"

#include "tcc/Support/Error.h"

#include <cstdlib>
#include <fstream>

namespace tcc::runtime {

LibraryLog::LibraryLog() {
  if (const char *chosen = secure_getenv("TCC_LIBRARY_LOG"))
    path = chosen;
  require(path.empty() || std::ofstream(path, std::ios::app).good(), "cannot write ", path,
          ", which TCC_LIBRARY_LOG names");
}

void LibraryLog::append(const std::string &line) const {
  // One write for the line, since threads and ranks may share the file.
  std::ofstream(path, std::ios::app) << line + "\n";
}

} // namespace tcc::runtime
