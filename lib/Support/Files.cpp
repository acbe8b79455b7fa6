#include "tcc/Support/Files.h"

#include "tcc/Support/Error.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <random>
#include <utility>

namespace fs = std::filesystem;

namespace tcc {
namespace {

constexpr const char *openFiles = "/proc/self/fd/";

std::string errnoText() { return std::generic_category().message(errno); }

struct CloseOnExit {
  int descriptor;
  ~CloseOnExit() { close(descriptor); }
};

} // namespace

MappedFile::MappedFile(const fs::path &path) {
  auto check = [&](bool succeeded) {
    if (!succeeded)
      fail("cannot read ", path.string(), ": ", errnoText());
  };
  int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  check(descriptor >= 0);
  CloseOnExit closer{descriptor};
  struct stat status{};
  check(fstat(descriptor, &status) == 0);
  require(!S_ISDIR(status.st_mode), path.string(), " is a folder, not a file");

  if (S_ISFIFO(status.st_mode)) {
    std::array<char, 1 << 16> chunk{};
    while (ssize_t count = read(descriptor, chunk.data(), chunk.size())) {
      check(count > 0 || errno == EINTR);
      piped.append(chunk.data(), count > 0 ? count : 0);
    }
    contents = piped;
  } else if (status.st_size > 0) {
    void *start = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    check(start != MAP_FAILED);
    contents = {static_cast<const char *>(start), static_cast<size_t>(status.st_size)};
  }
}

MappedFile::~MappedFile() {
  if (piped.empty() && !contents.empty())
    munmap(const_cast<char *>(contents.data()), contents.size());
}

AtomicFile::AtomicFile(const fs::path &path) : target(path) {
  std::error_code ignored;
  fs::file_status status = fs::status(path, ignored);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    if (fs::is_symlink(path, ignored))
      if (fs::path resolved = fs::canonical(path, ignored); !resolved.empty())
        target = resolved;
    std::random_device random;
    temporary = target.parent_path() / concatenate(".tcc-", std::hex, random(), random(), ".tmp");
    // Where the file system allows it, the file has no name yet, so a kill leaves nothing.
    if (access(openFiles, X_OK) == 0)
      descriptor =
          open((temporary.parent_path() / ".").c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
    if (descriptor < 0)
      descriptor = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  }
  if (descriptor < 0)
    failWithErrno();
}

AtomicFile::~AtomicFile() {
  if (descriptor >= 0)
    close(descriptor);
  if (!temporary.empty())
    unlink(temporary.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    ssize_t count = ::write(descriptor, bytes.data(), bytes.size());
    if (count >= 0)
      bytes.remove_prefix(count);
    else if (errno != EINTR)
      failWithErrno();
  }
}

void AtomicFile::commit(Durability durability) {
  bool mustFlush = durability == Durability::OnDisk && !temporary.empty();
  if (mustFlush)
    flush(descriptor);
  if (struct stat status{}; !temporary.empty() && fstat(descriptor, &status) == 0 &&
                            status.st_nlink == 0 &&
                            linkat(AT_FDCWD, concatenate(openFiles, descriptor).c_str(), AT_FDCWD,
                                   temporary.c_str(), AT_SYMLINK_FOLLOW) != 0)
    failWithErrno();
  if (close(std::exchange(descriptor, -1)) != 0)
    failWithErrno();
  if (!temporary.empty() && rename(temporary.c_str(), target.c_str()) != 0)
    failWithErrno();
  temporary.clear();
  if (!mustFlush)
    return;
  // The new name is part of the folder, which one may be allowed to write but not to open.
  fs::path folder = target.has_parent_path() ? target.parent_path() : ".";
  if (int opened = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); opened >= 0) {
    CloseOnExit closer{opened};
    flush(opened);
  }
}

void AtomicFile::flush(int opened) const {
  if (fsync(opened) != 0 && errno != EINVAL) // Some file systems have no way to flush.
    failWithErrno();
}

void AtomicFile::failWithErrno() const {
  fail("cannot write ", target.string(), ": ", errnoText());
}

void writeFileAtomically(const fs::path &path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

} // namespace tcc
