// The entry points that a run calls.
#pragma once

#include "Api.h"

namespace tcc::running {

/// Throws tcc::Error if the runtime refuses the program.
std::vector<tcc_entry_info> listEntries(const Api &api);

struct Entry {
  int index;
  std::string name;
  std::vector<int> argumentPorts;
  int stepCount;
};

/// A forward with its backward, or a step with its accumulate.
struct Entries {
  /// An empty name chooses the program's first. Throws tcc::Error.
  Entries(const Api &api, const std::string &name);

  Entry primary;
  std::optional<Entry> backward, accumulate;
  bool trains = false;
  /// The program has no others. A format 3 runtime, which lacks the functions for one entry, only
  /// ever holds such a program.
  bool areAll = true;
};

} // namespace tcc::running
