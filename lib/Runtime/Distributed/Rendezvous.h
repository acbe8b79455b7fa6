/// How ranks find each other before NCCL connects them: rank 0 listens, and hands out a few bytes.
#pragma once

#include "Secret.h"

#include <chrono>
#include <string>

namespace tcc::runtime {

using Seconds = std::chrono::duration<double>;

struct Rendezvous {
  int rank, size;
  /// "HOST:PORT". If it is empty, all ranks are on this machine, and no port is opened.
  std::string address;
  /// Tells this job's ranks from those of another.
  std::string job;
  Seconds timeout;
  /// Ranks prove to each other that they hold it. There is one whenever there is an address.
  std::optional<Secret> secret;

  /// Returns the `message` of rank 0, once every rank has come. Throws a Failure that names any
  /// rank which has not within the time limit.
  std::string share(const std::string &message) const;
};

} // namespace tcc::runtime
