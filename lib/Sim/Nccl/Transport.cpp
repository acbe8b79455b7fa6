#include "Nccl/Transport.h"

#include "tcc/Support/Error.h"

#include <dlfcn.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <utility>

namespace fs = std::filesystem;

namespace tcc::sim::nccl {
namespace {

/// A message is a file with a link for each reader, who removes it.
class FileTransport final : public Transport {
public:
  FileTransport(const std::string &name, int rank, int size)
      : folder(fs::temp_directory_path() / name), rank(rank), size(size) {
    mkdir(folder.c_str(), S_IRWXU);
  }

  ~FileTransport() override {
    std::error_code isInUse;
    fs::remove(folder, isInUse);
  }

  void send(std::string message) override {
    ++round;
    fs::path draft = folder / concatenate("draft.", rank);
    std::ofstream file(draft, std::ios::binary);
    file << message;
    file.close();
    std::error_code error;
    for (int reader = 0; file && !error && reader < size; ++reader)
      fs::create_hard_link(draft, pathOf(rank, reader), error);
    requireOthers();
    require(file && !error, "cannot write a message to ", folder.string());
    fs::remove(draft, error);
  }

  std::optional<std::vector<std::string>> receive() override {
    while (std::ssize(received) < size) {
      fs::path path = pathOf(static_cast<int>(received.size()), rank);
      std::ifstream file(path, std::ios::binary | std::ios::ate);
      if (!file) {
        requireOthers();
        return std::nullopt;
      }
      std::string &message = received.emplace_back(static_cast<size_t>(file.tellg()), '\0');
      require(!file.seekg(0).read(message.data(), std::ssize(message)).fail(), "cannot read ",
              path.string());
      std::error_code ignored;
      fs::remove(path, ignored);
    }
    return std::exchange(received, {});
  }

  void abort() noexcept override {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  }

private:
  fs::path pathOf(int from, int to) const {
    return folder / concatenate(round, ".", from, ".", to);
  }
  void requireOthers() const { require(fs::exists(folder), "another rank has given up"); }

  fs::path folder;
  int rank, size;
  uint64_t round = 0;
  std::vector<std::string> received;
};

bool isSetTo(const char *variable, int number) {
  const char *value = std::getenv(variable);
  return value && value == std::to_string(number);
}

/// Null if this build has no such module.
decltype(&tcc_sim_open_mpi) findMpiModule() {
  Dl_info self{};
  dladdr(reinterpret_cast<void *>(&findMpiModule), &self);
  fs::path module = fs::path(self.dli_fname).replace_filename("libtcc_sim_mpi.so");
  if (!fs::exists(module))
    return nullptr;
  void *handle = dlopen(module.c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (!handle)
    fail("cannot load Open MPI: ", dlerror());
  return reinterpret_cast<decltype(&tcc_sim_open_mpi)>(dlsym(handle, "tcc_sim_open_mpi"));
}

} // namespace

std::unique_ptr<Transport> openTransport(const std::string &name, int rank, int size) {
  // Every rank must choose alike, so one whose number is not mpirun's still takes part.
  if (size > 1 && isSetTo("OMPI_COMM_WORLD_SIZE", size))
    if (auto *open = findMpiModule())
      return std::unique_ptr<Transport>(open(rank));
  return std::make_unique<FileTransport>(name, rank, size);
}

} // namespace tcc::sim::nccl
