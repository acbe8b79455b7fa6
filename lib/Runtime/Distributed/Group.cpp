#include "Group.h"

#include "Failure.h"
#include "Launcher.h"
#include "tcc/Runtime/Environment.h"

#include <unistd.h>

#include <charconv>

namespace tcc::runtime {
namespace {

/// A full queue would block the host inside NCCL, where nothing could abort it.
constexpr size_t mostRunning = 128;
constexpr std::chrono::milliseconds watchInterval(100);

Seconds chooseTimeout(double given) {
  constexpr double usual = 600;
  require(given >= 0, "the time limit must not be negative");
  std::string text = variable("TCC_TIMEOUT");
  if (given > 0 || text.empty())
    return Seconds(given > 0 ? given : usual);
  double seconds = 0;
  auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seconds);
  require(error == std::errc() && *end == '\0' && seconds > 0, "TCC_TIMEOUT is '", text,
          "', but must be a positive number of seconds");
  return Seconds(seconds);
}

std::string addressFor(const Launcher &launcher) {
  if (std::string chosen = variable("TCC_ADDRESS"); !chosen.empty())
    return chosen;
  require(launcher.isOneMachine || !launcher.address.empty(),
          "the ranks may be on several machines, and the launcher does not say where rank 0 is; "
          "set TCC_ADDRESS=HOST:PORT and TCC_SECRET for all of them, as with mpirun -x");
  return launcher.isOneMachine ? "" : launcher.address;
}

/// On one machine the kernel vouches for the peer. Anyone can reach a port, even on loopback.
std::optional<Secret> secretFor(const std::string &address, const char *given) {
  if (address.empty())
    return std::nullopt;
  std::string text = given ? given : variable("TCC_SECRET");
  require(!text.empty(), "the ranks meet at ", address,
          ", where anyone could join them and get the weights; give all ranks the same random "
          "secret, as with TCC_SECRET=$(openssl rand -hex 32) before the launcher starts");
  return Secret(text);
}

} // namespace

Group::Group(const tcc_group_options &options)
    : timeout(chooseTimeout(options.timeout_seconds)),
      gpu(options.device ? options.device->shared : nullptr) {
  connect(options);
  Device::Scope scope(*gpu);
  queue = gpu->createQueue();
  if (communicator)
    watchdog = std::thread([this] { watch(); });
}

void Group::connect(const tcc_group_options &options) {
  if (options.nccl_communicator) {
    communicator.emplace(gpu ? gpu->backend() : Device::open(TCC_BACKEND_DEFAULT, 0)->backend(),
                         options.nccl_communicator, timeout);
    int ordinal = communicator->deviceOrdinal();
    gpu = gpu ? gpu : Device::open(TCC_BACKEND_DEFAULT, ordinal);
    require(gpu->ordinal() == ordinal, "the communicator is on device ", ordinal, ", not on ",
            gpu->ordinal());
    ownRank = communicator->rank();
    rankCount = communicator->size();
    return;
  }

  require(options.size == 0 || (options.rank >= 0 && options.rank < options.size),
          "there is no rank ", options.rank, " among ", options.size);
  Launcher launcher = options.size == 0
                          ? Launcher::fromEnvironment()
                          : Launcher{.rank = options.rank,
                                     .size = options.size,
                                     .localRank = options.rank,
                                     .job = options.address ? "" : std::to_string(getpid())};
  ownRank = launcher.rank;
  rankCount = launcher.size;
  gpu = gpu ? gpu : Device::open(TCC_BACKEND_DEFAULT, TCC_RANK_DEVICE);
  if (rankCount == 1)
    return;
  std::string address = options.address ? options.address
                        : options.size  ? ""
                                        : addressFor(launcher);
  Device::Scope scope(*gpu);
  communicator.emplace(*gpu, Rendezvous{ownRank, rankCount, address, launcher.job, timeout,
                                        secretFor(address, options.secret)});
}

Group::~Group() {
  gpu->cleanUp([&] { queue->drain(); });
  {
    std::scoped_lock lock(mutex);
    isLeaving = true;
  }
  wake.notify_all();
  if (watchdog.joinable())
    watchdog.join();
  gpu->cleanUp([&] { communicator.reset(); });
}

void Group::requireAlive() const {
  if (hasFailed)
    failWith(TCC_RANK_LOST, failure);
}

void Group::giveUp(const std::string &reason) noexcept {
  if (hasFailed)
    return;
  try {
    failure = concatenate("rank ", ownRank, " of ", rankCount, ": ", reason);
  } catch (const std::bad_alloc &) {
    failure.clear();
  }
  hasFailed = true;
  if (communicator)
    communicator->abort();
}

void Group::retireFinished() {
  for (; !running.empty() && running.front()->isReached(); running.pop_front()) {
    spare.push_back(std::move(running.front()));
    lastProgress = Clock::now();
  }
}

void Group::watch() {
  std::unique_lock lock(mutex);
  while (!wake.wait_for(lock, watchInterval, [&] { return isLeaving || hasFailed; })) {
    if (running.empty())
      continue;
    gpu->cleanUp([&] {
      Device::RelaxedCapture relaxed(*gpu); // Its queries must not spoil another thread's capture.
      try {
        retireFinished();
        if (running.empty())
          return;
        communicator.value().check();
        if (Clock::now() - lastProgress > timeout)
          giveUp(describeSilence(timeout));
      } catch (const std::exception &error) {
        giveUp(error.what());
      }
    });
  }
}

void Group::start(const Exchange &exchange) {
  if (!communicator) {
    for (const Exchange::Piece &piece : exchange.pieces)
      if (piece.from != piece.to)
        gpu->copy(piece.to, piece.from, piece.toBytes, stream());
    return;
  }

  std::unique_lock lock(mutex);
  while (!hasFailed && running.size() >= mostRunning) {
    retireFinished();
    if (running.size() >= mostRunning)
      wake.wait_for(lock, std::chrono::microseconds(200));
  }
  requireAlive();
  try {
    if (spare.empty())
      spare.push_back(gpu->createEvent(Event::Use::Ordering));
    communicator->queue(exchange, stream());
    spare.back()->record(stream());
  } catch (const Error &error) {
    giveUp(error.what());
    requireAlive();
  }
  if (running.empty())
    lastProgress = Clock::now();
  running.push_back(std::move(spare.back()));
  spare.pop_back();
}

void Group::run(const Exchange &exchange) {
  Device::Scope scope(*gpu);
  start(exchange);
  gpu->synchronize(stream());
  requireAlive();
}

void Group::combine(std::span<double> values, abi::RankReduction reduction) {
  size_t bytes = values.size_bytes();
  if (!scratch || bytes > scratchBytes) {
    scratch.emplace(gpu, bytes, "numbers that the ranks combine");
    scratchBytes = bytes;
  }
  Exchange::Piece piece{scratch->address(), scratch->address(), bytes, bytes, DType::F64};
  gpu->upload(piece.from, values.data(), bytes, stream());
  run({abi::CollectiveKind::AllReduce, reduction, 0, {&piece, 1}});
  gpu->download(values.data(), piece.to, bytes, stream());
}

} // namespace tcc::runtime
