/// What mpirun, torchrun or srun tells a process through its environment.
#pragma once

#include <string>

namespace tcc::runtime {

struct Launcher {
  /// Without a launcher it is rank 0 of 1. Throws tcc::Error for a variable that makes no sense.
  static Launcher fromEnvironment();

  int rank = 0, size = 1;
  /// Its number among the ranks on this machine.
  int localRank = 0;
  bool isOneMachine = true;
  /// The same for all ranks of this job, and different for any other on the machine.
  std::string job;
  /// "HOST:PORT" on the machine of rank 0, or empty if the launcher names none.
  std::string address;
};

} // namespace tcc::runtime
