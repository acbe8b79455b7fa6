#include "Launcher.h"

#include "tcc/Runtime/Environment.h"
#include "tcc/Support/Error.h"

#include <unistd.h>

#include <array>
#include <charconv>
#include <optional>

namespace tcc::runtime {
namespace {

/// The variables of one launcher. It is in use if `marker` and `size` are set.
struct Variables {
  const char *marker, *rank, *size, *localRank, *localSize;
  std::array<const char *, 3> job;
};

constexpr std::array<const char *, 3> torchJob = {"MASTER_PORT", "TORCHELASTIC_RUN_ID",
                                                  "TORCHELASTIC_RESTART_COUNT"};

/// One launcher may start another, so the innermost comes first.
constexpr std::array<Variables, 5> launchers = {{
    {"TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", torchJob},
    {"OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}},
    {"MPI_LOCALRANKID", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", {}},
    {"RANK", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", torchJob},
    // A batch script has SLURM_NTASKS too, although it is one process. Only srun sets the step's.
    {"SLURM_PROCID",
     "SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     "SLURM_LOCALID",
     nullptr,
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
}};

std::string textOf(const char *name) { return name ? variable(name) : ""; }

std::optional<int> numberOf(const char *name) {
  std::string text = textOf(name);
  if (text.empty())
    return std::nullopt;
  int value = 0;
  auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  require(error == std::errc() && *end == '\0' && value >= 0, name, " is '", text,
          "', but must be a whole number");
  return value;
}

/// "gpu01" of "gpu[01-04,07],other".
std::string firstHostOf(std::string_view list) {
  std::string host;
  while (!list.empty() && list.front() != ',') {
    size_t plain = std::min(list.find_first_of("[,"), list.size());
    host += list.substr(0, plain);
    list.remove_prefix(plain);
    if (list.starts_with('[')) {
      host += list.substr(1, list.find_first_of("-,]") - 1);
      list.remove_prefix(std::min(list.find(']'), list.size() - 1) + 1);
    }
  }
  return host;
}

std::string addressOfFirstRank() {
  // torchrun's own store listens on MASTER_PORT.
  if (std::optional<int> port = numberOf("MASTER_PORT"); port && !textOf("MASTER_ADDR").empty())
    return concatenate(textOf("MASTER_ADDR"), ":", int64_t(*port) + 1);
  std::string host = firstHostOf(textOf("SLURM_STEP_NODELIST"));
  int64_t step =
      int64_t(numberOf("SLURM_JOB_ID").value_or(0)) * 31 + numberOf("SLURM_STEP_ID").value_or(0);
  return host.empty() ? "" : concatenate(host, ":", 20000 + step % 10000);
}

} // namespace

Launcher Launcher::fromEnvironment() {
  for (const Variables &names : launchers) {
    if (textOf(names.marker).empty() || textOf(names.size).empty())
      continue;
    Launcher launcher{.rank = numberOf(names.rank).value_or(0),
                      .size = numberOf(names.size).value_or(1)};
    require(launcher.rank < launcher.size, names.rank, " is ", launcher.rank, ", but ", names.size,
            " is only ", launcher.size);
    launcher.localRank = numberOf(names.localRank).value_or(launcher.rank);
    launcher.isOneMachine = names.localSize ? numberOf(names.localSize) == launcher.size
                                            : numberOf("SLURM_STEP_NUM_NODES") == 1;
    for (const char *name : names.job)
      launcher.job += name ? textOf(name) + "/" : "";
    if (!names.job[0] &&
        launcher.isOneMachine) // MPICH names no job, but starts all from one proxy.
      launcher.job = std::to_string(getppid());
    launcher.address = addressOfFirstRank();
    return launcher;
  }
  return {};
}

} // namespace tcc::runtime
