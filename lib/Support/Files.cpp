#include "tcc/Support/Files.h"

#include "tcc/Support/Error.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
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

/// What the last of a chain of symbolic links names, even if that does not exist yet.
fs::path followLinks(fs::path path) {
  constexpr int longestChain = 40;
  std::error_code notALink;
  for (int count = 0; count < longestChain; ++count) {
    fs::path next = fs::read_symlink(path, notALink);
    if (notALink)
      return path;
    path = path.parent_path() / next;
  }
  fail("cannot write ", path.string(), ": ", std::generic_category().message(ELOOP));
}

/// Gives a new file the owner, group, access list and mode of the one that it will replace, as far
/// as this user and the file system allow. It never opens the file to more people.
void copyPermissions(const fs::path &from, const struct stat &old, int to) {
  constexpr const char *listName = "system.posix_acl_access";
  constexpr auto sameOwner = static_cast<uid_t>(-1);
  bool keepsGroup =
      fchown(to, old.st_uid, old.st_gid) == 0 || fchown(to, sameOwner, old.st_gid) == 0;
  std::string list(XATTR_SIZE_MAX, '\0');
  if (ssize_t size = getxattr(from.c_str(), listName, list.data(), list.size()); size > 0)
    keepsGroup = keepsGroup && fsetxattr(to, listName, list.data(), size, 0) == 0;
  else
    fremovexattr(to, listName); // The folder may have given it one.
  fchmod(to, old.st_mode & (S_IRWXU | (keepsGroup ? S_IRWXG : 0) | S_IRWXO));
}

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
  struct stat old{};
  bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    target = followLinks(path);
    mode_t mode = exists ? 0600 : 0666;
    std::random_device random;
    temporary = target.parent_path() / concatenate(".tcc-", std::hex, random(), random(), ".tmp");
    // Where the file system allows it, the file has no name yet, so a kill leaves nothing.
    if (access(openFiles, X_OK) == 0)
      descriptor =
          open((temporary.parent_path() / ".").c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
    if (descriptor < 0)
      descriptor = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (exists && descriptor >= 0)
      copyPermissions(target, old, descriptor);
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
