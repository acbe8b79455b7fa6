/// What `tcc run --profile` prints and writes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tcc {

struct Profile {
  struct Step {
    std::string entry;
    std::string name;
    std::vector<std::string> modules;
    std::vector<std::string> lines;
    double seconds; ///< Over all the timed runs.
  };

  std::string toText() const;
  std::string toJson() const;

  std::string device;
  bool isSimulated;
  int64_t timedRuns; ///< Of `tcc run`'s steps, each of which calls every entry point.
  bool isWarm;       ///< Whether an untimed run came first.
  std::vector<Step> steps;
};

} // namespace tcc
