// How simulated ranks reach each other. Every collective is one round in which each rank sends one
// message to all, and then works out its own result.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace tcc::sim::nccl {

/// No call waits for another rank. Each may throw std::runtime_error.
class Transport {
public:
  Transport() = default;
  Transport(const Transport &) = delete;
  Transport &operator=(const Transport &) = delete;
  virtual ~Transport() = default;

  virtual void send(std::string message) = 0;
  /// The round's messages in the order of the ranks, once all have come.
  virtual std::optional<std::vector<std::string>> receive() = 0;
  /// Says that this rank gives up, perhaps in the middle of a round.
  virtual void abort() noexcept = 0;
};

/// Open MPI if mpirun started this many ranks, and else files in a temporary folder called `name`.
std::unique_ptr<Transport> openTransport(const std::string &name, int rank, int size);

} // namespace tcc::sim::nccl

/// What libtcc_sim_mpi.so exports. The caller owns the result.
extern "C" tcc::sim::nccl::Transport *
tcc_sim_open_mpi(int rank); // NOLINT(readability-identifier-naming)
