#include "Rendezvous.h"

#include "Failure.h"
#include "StableHash.h"

#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>

namespace tcc::runtime {
namespace {

using Clock = std::chrono::steady_clock;
using Deadline = std::chrono::time_point<Clock, Seconds>;

/// How long a connection may take to say who it is, and a reply to arrive after the time limit.
constexpr Seconds grace(2);
constexpr size_t longestReply = 4096;
constexpr char accepted = '+', refused = '-';
/// The only reply that is not sealed, since its reader could not open it.
constexpr std::string_view wrongSecret = "?";

struct Hello {
  uint64_t job;
  int32_t rank, size;
};

std::string lastSystemError() { return std::system_category().message(errno); }

struct Endpoint {
  sockaddr_storage storage{};
  socklen_t length = 0;

  const sockaddr *address() const { return reinterpret_cast<const sockaddr *>(&storage); }
  template <typename T> T &as() { return *reinterpret_cast<T *>(&storage); }
};

/// An abstract name, which leaves no file behind.
Endpoint localEndpoint(uint64_t job) {
  Endpoint endpoint;
  std::string name = concatenate("tcc-", getuid(), "-", job);
  auto &local = endpoint.as<sockaddr_un>();
  local.sun_family = AF_UNIX;
  name.copy(local.sun_path + 1, name.size());
  endpoint.length = offsetof(sockaddr_un, sun_path) + 1 + name.size();
  return endpoint;
}

/// None if the host is not known yet, as that of a container which is still starting.
std::optional<Endpoint> networkEndpoint(const std::string &address, bool toListen) {
  size_t colon = address.rfind(':');
  std::string host = address.substr(0, colon), port = address.substr(colon + 1);
  require(colon != std::string::npos && colon > 0 && !port.empty() && port.size() <= 5 &&
              port.find_first_not_of("0123456789") == std::string::npos && std::stoi(port) > 0 &&
              std::stoi(port) <= UINT16_MAX,
          "the address of rank 0 is '", address, "', but must be HOST:PORT");
  if (host.starts_with('[') && host.ends_with(']'))
    host = host.substr(1, host.size() - 2);

  addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM}, *found = nullptr;
  if (getaddrinfo(host.c_str(), port.c_str(), &hints, &found) != 0)
    return std::nullopt;
  // All ranks must take the same kind of address.
  const addrinfo *chosen = found;
  for (const addrinfo *other = found; other && chosen->ai_family != AF_INET; other = other->ai_next)
    chosen = other->ai_family == AF_INET ? other : chosen;
  Endpoint endpoint{.length = chosen->ai_addrlen};
  std::memcpy(&endpoint.storage, chosen->ai_addr, chosen->ai_addrlen);
  freeaddrinfo(found);

  // Debian gives a machine's own name a loopback address, where other machines could not reach it.
  if (toListen && endpoint.storage.ss_family == AF_INET && host != "localhost" &&
      !host.starts_with("127.")) {
    in_addr &own = endpoint.as<sockaddr_in>().sin_addr;
    if (ntohl(own.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET)
      own.s_addr = htonl(INADDR_ANY);
  }
  return endpoint;
}

/// No call waits past its deadline.
class Socket {
public:
  explicit Socket(int descriptor) : descriptor(descriptor) {
    if (descriptor < 0)
      failWith(TCC_RANK_LOST, "cannot open a socket to the other ranks: ", lastSystemError());
  }
  explicit Socket(const Endpoint &endpoint)
      : Socket(socket(endpoint.storage.ss_family, SOCK_STREAM | flags, 0)) {}
  Socket(Socket &&other) noexcept : descriptor(std::exchange(other.descriptor, -1)) {}
  ~Socket() {
    if (descriptor >= 0)
      close(descriptor);
  }

  bool listenAt(const Endpoint &endpoint) const {
    int on = 1;
    setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    return bind(descriptor, endpoint.address(), endpoint.length) == 0 &&
           listen(descriptor, SOMAXCONN) == 0;
  }

  std::optional<Socket> acceptOne(Deadline deadline) const {
    while (isReady(POLLIN, deadline))
      if (int peer = accept4(descriptor, nullptr, nullptr, flags);
          peer >= 0 || errno == EMFILE || errno == ENFILE)
        return Socket(peer);
    return std::nullopt;
  }

  bool connectTo(const Endpoint &endpoint, Deadline deadline) const {
    if (connect(descriptor, endpoint.address(), endpoint.length) == 0)
      return true;
    int error = 0;
    socklen_t length = sizeof error;
    return errno == EINPROGRESS && isReady(POLLOUT, deadline) &&
           getsockopt(descriptor, SOL_SOCKET, SO_ERROR, &error, &length) == 0 && error == 0;
  }

  /// Anyone on the machine may use an abstract name.
  bool peerIsSameUser() const {
    ucred peer{};
    socklen_t length = sizeof peer;
    return getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
           peer.uid == geteuid();
  }

  /// A new connection has room for these few bytes. A rank that misses them fails by itself.
  void write(std::string_view bytes) const {
    send(descriptor, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }

  /// Up to `most` bytes, until the peer closes.
  std::string read(size_t most, Deadline deadline) const {
    std::string bytes(most, '\0');
    size_t count = 0;
    while (count < most && isReady(POLLIN, deadline)) {
      ssize_t got = recv(descriptor, &bytes[count], most - count, 0);
      if (got == 0 || (got < 0 && errno != EINTR && errno != EAGAIN))
        break;
      count += std::max<ssize_t>(got, 0);
    }
    bytes.resize(count);
    return bytes;
  }

private:
  static constexpr int flags = SOCK_NONBLOCK | SOCK_CLOEXEC;

  bool isReady(short event, Deadline deadline) const {
    constexpr int sliceMilliseconds = 50;
    for (pollfd wanted{descriptor, event, 0}; Clock::now() < deadline;)
      if (poll(&wanted, 1, sliceMilliseconds) > 0)
        return true;
    return false;
  }

  int descriptor;
};

/// One message each way: a guest's, then that of rank 0. With a secret, the two first exchange
/// nonces, and seal each message under both. So a message proves its sender, no one else can read
/// it, and a recorded one is of no use. Rank 0 seals nothing for a peer that has not proved itself.
class Conversation {
public:
  Conversation(Socket connected, const std::optional<Secret> &secret, bool isHost,
               Deadline deadline)
      : socket(std::move(connected)), secret(secret), isHost(isHost) {
    if (!secret)
      return;
    std::string own = secret->makeNonce();
    socket.write(own);
    std::string other = socket.read(Secret::nonceBytes, deadline);
    nonces = isHost ? own + other : other + own;
  }

  void say(std::string_view message) const {
    socket.write(secret ? secret->seal(contextOf(isHost), message) : message);
  }

  /// Empty if the peer has left, and none if it does not hold the secret.
  std::optional<std::string> hear(size_t most, Deadline deadline) const {
    std::string bytes = socket.read(most + (secret ? Secret::tagBytes : 0), deadline);
    return secret && !bytes.empty() ? secret->open(contextOf(!isHost), bytes) : bytes;
  }

  void turnAway() const { socket.write(wrongSecret); }

private:
  std::string contextOf(bool isFromHost) const {
    return (isFromHost ? "tcc rendezvous host " : "tcc rendezvous guest ") + nonces;
  }

  Socket socket;
  const std::optional<Secret> &secret;
  bool isHost;
  std::string nonces;
};

class Meeting {
public:
  explicit Meeting(const Rendezvous &plan)
      : plan(plan), job(stableHash("rendezvous 1 " + plan.job)),
        deadline(Clock::now() + plan.timeout) {}

  void host(const std::string &message) const {
    std::optional<Endpoint> endpoint = find(/*toListen=*/true);
    require(endpoint.has_value(), "the host in '", plan.address, "' is not known");
    std::map<int, Conversation> guests;
    std::string problem;
    { // It closes before anyone leaves, so no rank can come to it again for a later group.
      Socket listener(*endpoint);
      if (!listener.listenAt(*endpoint))
        failWith(TCC_RANK_LOST, "rank 0 cannot listen", where(), ": ", lastSystemError(),
                 "; choose another HOST:PORT with TCC_ADDRESS");
      problem = admitAll(listener, guests);
    }
    for (const auto &[rank, guest] : guests)
      guest.say(problem.empty() ? accepted + message : refused + problem);
    if (!problem.empty())
      failWith(TCC_RANK_LOST, problem);
  }

  std::string attend() const {
    for (; Clock::now() < deadline; std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
      std::optional<Endpoint> endpoint = find(/*toListen=*/false);
      if (!endpoint)
        continue;
      Socket socket(*endpoint);
      if (!socket.connectTo(*endpoint, deadline) || !isTrusted(socket))
        continue;
      Conversation host(std::move(socket), plan.secret, /*isHost=*/false, deadline);
      Hello hello{job, plan.rank, plan.size};
      host.say({reinterpret_cast<const char *>(&hello), sizeof hello});
      std::optional<std::string> heard = host.hear(longestReply, deadline + grace);
      if (!heard)
        failWith(TCC_RANK_LOST, "the process that listens", where(),
                 " has another secret than rank ", plan.rank,
                 "; give all ranks of a job the same TCC_SECRET, and each job its own port");
      const std::string &reply = *heard;
      if (reply.starts_with(accepted))
        return reply.substr(1);
      if (reply.starts_with(refused))
        failWith(TCC_RANK_LOST, reply.substr(1));
    }
    failWith(TCC_RANK_LOST, "rank 0 did not gather all ", plan.size, " ranks", where(), limit());
  }

private:
  std::optional<Endpoint> find(bool toListen) const {
    return plan.address.empty() ? localEndpoint(job) : networkEndpoint(plan.address, toListen);
  }
  bool isTrusted(const Socket &socket) const {
    return plan.address.empty() ? socket.peerIsSameUser() : plan.secret.has_value();
  }
  std::string where() const { return plan.address.empty() ? "" : " at " + plan.address; }
  std::string limit() const {
    return concatenate(" within ", plan.timeout.count(), " s; TCC_TIMEOUT sets that limit");
  }

  /// Returns what went wrong, or nothing.
  std::string admitAll(const Socket &listener, std::map<int, Conversation> &guests) const {
    while (std::ssize(guests) + 1 < plan.size) {
      std::optional<Socket> socket = listener.acceptOne(deadline);
      if (!socket)
        return describeAbsent(guests);
      if (!isTrusted(*socket))
        continue;
      Deadline soon = Clock::now() + grace;
      Conversation guest(std::move(*socket), plan.secret, /*isHost=*/true, soon);
      Hello hello{};
      std::optional<std::string> bytes = guest.hear(sizeof hello, soon);
      if (!bytes)
        guest.turnAway();
      if (!bytes || bytes->copy(reinterpret_cast<char *>(&hello), sizeof hello) < sizeof hello ||
          hello.job != job)
        continue;
      std::string problem;
      if (hello.size != plan.size || hello.rank <= 0 || hello.rank >= plan.size)
        problem = concatenate("rank ", hello.rank, " expects ", hello.size, " ranks, and rank 0 ",
                              plan.size);
      else if (guests.contains(hello.rank))
        problem = concatenate("two processes or threads say that they are rank ", hello.rank);
      guests.emplace(problem.empty() ? hello.rank : 0, std::move(guest));
      if (!problem.empty())
        return problem;
    }
    return "";
  }

  std::string describeAbsent(const std::map<int, Conversation> &guests) const {
    constexpr int mostListed = 16;
    std::string list;
    int count = 0;
    for (int rank = 1; rank < plan.size; ++rank)
      if (!guests.contains(rank) && ++count <= mostListed)
        list += concatenate(list.empty() ? "" : ", ", rank);
    return concatenate(count > 1 ? "ranks " : "rank ", list, count > mostListed ? ", ..." : "",
                       " of ", plan.size, " did not join", limit());
  }

  const Rendezvous &plan;
  uint64_t job;
  Deadline deadline;
};

} // namespace

std::string Rendezvous::share(const std::string &message) const {
  if (rank != 0)
    return Meeting(*this).attend();
  Meeting(*this).host(message);
  return message;
}

} // namespace tcc::runtime
