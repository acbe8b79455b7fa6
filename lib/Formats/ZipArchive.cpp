#include "tcc/Formats/ZipArchive.h"

#include "tcc/Formats/Limits.h"
#include "tcc/Support/Error.h"
#include "tcc/Support/SharedLibrary.h"
#include "tcc/Support/Units.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>

namespace tcc {
namespace {

constexpr std::string_view localHeaderMark = "PK\3\4";
constexpr std::string_view directoryEntryMark = "PK\1\2";
constexpr std::string_view endMark = "PK\5\6";
constexpr std::string_view end64Mark = "PK\6\6";
constexpr std::string_view end64LocatorMark = "PK\6\7";
constexpr size_t endBytes = 22;
constexpr size_t end64LocatorBytes = 20;
constexpr uint64_t stored = 0, deflated = 8;

/// Reads little-endian fields in order, and never past the end.
class Cursor {
public:
  Cursor(std::string_view bytes, const std::string &path) : rest(bytes), path(path) {}

  bool atEnd() const { return rest.empty(); }

  std::string_view take(uint64_t count) {
    require(count <= rest.size(), path, " is damaged: a zip record reaches past its end");
    std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(count);
    return taken;
  }

  Cursor &skip(uint64_t count) {
    take(count);
    return *this;
  }

  Cursor &expect(std::string_view mark) {
    require(take(mark.size()) == mark, path, " is damaged: a zip record is not where it should be");
    return *this;
  }

  uint64_t integer(int width) {
    uint64_t value = 0;
    int shift = 0;
    for (unsigned char byte : take(width)) {
      value |= uint64_t{byte} << shift;
      shift += 8;
    }
    return value;
  }

private:
  std::string_view rest;
  const std::string &path;
};

/// PyTorch never compresses, so zlib is loaded on demand and programs need not link with it.
struct Zlib {
  SharedLibrary library{{"libz.so.1"}};
  TCC_IMPORT(inflateInit2_);
  TCC_IMPORT(inflate);
  TCC_IMPORT(inflateEnd);
  TCC_IMPORT(crc32_z);
};

/// Fills `out`, and says whether `packed` held just that much, with that checksum.
bool inflateInto(std::string &out, std::string_view packed, uint64_t checksum) {
  Zlib zlib;
  z_stream stream{};
  if (zlib.inflateInit2_(&stream, -MAX_WBITS, ZLIB_VERSION, sizeof stream) != Z_OK)
    return false;
  auto *start = reinterpret_cast<Bytef *>(out.data());
  stream.next_in = reinterpret_cast<const Bytef *>(packed.data());
  stream.next_out = start;
  constexpr uint64_t chunk = 1 << 30; // zlib counts in 32 bits.
  int status = Z_OK;
  while (status == Z_OK) {
    stream.avail_in = std::min(chunk, packed.size() - stream.total_in);
    stream.avail_out = std::min(chunk, out.size() - stream.total_out);
    status = zlib.inflate(&stream, Z_NO_FLUSH);
  }
  bool complete = status == Z_STREAM_END && stream.total_out == out.size();
  zlib.inflateEnd(&stream);
  return complete && zlib.crc32_z(0, start, out.size()) == checksum;
}

size_t findEndRecord(std::string_view bytes, const std::string &path) {
  constexpr size_t longestComment = 0xffff;
  if (bytes.size() >= endBytes) {
    size_t first = bytes.size() - std::min(bytes.size(), endBytes + longestComment);
    size_t found = bytes.substr(first).rfind(endMark, bytes.size() - endBytes - first);
    if (found != std::string_view::npos)
      return first + found;
  }
  require(!bytes.starts_with(localHeaderMark), path,
          " is truncated: its zip directory is missing; copy or download it again");
  fail(path, " is not a zip archive");
}

} // namespace

ZipArchive::ZipArchive(const std::filesystem::path &path)
    : path(path.string()), bytes(file.emplace(path).bytes()) {
  readDirectory();
}

ZipArchive::ZipArchive(std::string_view bytes, std::string name)
    : path(std::move(name)), bytes(bytes) {
  readDirectory();
}

void ZipArchive::readDirectory() {
  auto at = [&](uint64_t offset) { return Cursor(bytes, path).skip(offset); };

  size_t endOffset = findEndRecord(bytes, path);
  Cursor end = at(endOffset);
  uint64_t count = end.skip(10).integer(2);
  uint64_t start = end.skip(4).integer(4);
  if (endOffset >= end64LocatorBytes &&
      bytes.substr(endOffset - end64LocatorBytes).starts_with(end64LocatorMark)) {
    Cursor end64 = at(at(endOffset - end64LocatorBytes).skip(8).integer(8));
    count = end64.expect(end64Mark).skip(28).integer(8);
    start = end64.skip(8).integer(8);
  }

  Cursor directory = at(start);
  for (uint64_t i = 0; i < count; ++i) {
    Entry entry{};
    entry.flags = directory.expect(directoryEntryMark).skip(4).integer(2);
    entry.method = directory.integer(2);
    entry.checksum = directory.skip(4).integer(4);
    entry.packedSize = directory.integer(4);
    entry.size = directory.integer(4);
    uint64_t nameBytes = directory.integer(2);
    uint64_t extraBytes = directory.integer(2);
    uint64_t commentBytes = directory.integer(2);
    entry.headerOffset = directory.skip(8).integer(4);
    std::string name(directory.take(nameBytes));
    std::ranges::replace(name, '\\', '/'); // Some Windows tools write those.
    Cursor extras(directory.take(extraBytes), path);
    directory.skip(commentBytes);

    // The zip64 extra field holds, in this order, each value that did not fit.
    constexpr uint64_t zip64Field = 1, didNotFit = 0xffffffff;
    while (!extras.atEnd()) {
      uint64_t kind = extras.integer(2);
      Cursor field(extras.take(extras.integer(2)), path);
      for (uint64_t *value : {&entry.size, &entry.packedSize, &entry.headerOffset})
        if (kind == zip64Field && *value == didNotFit)
          *value = field.integer(8);
    }
    if (!name.ends_with('/'))
      entries.insert_or_assign(std::move(name), entry);
  }
}

std::vector<std::string> ZipArchive::names() const {
  std::vector<std::string> result;
  result.reserve(entries.size());
  for (const auto &named : entries)
    result.push_back(named.first);
  return result;
}

const ZipArchive::Entry &ZipArchive::entry(std::string_view name) const {
  auto found = entries.find(name);
  require(found != entries.end(), path, " has no entry ", name);
  return found->second;
}

std::string_view ZipArchive::readArchive(std::string_view name) {
  uint64_t packed = std::min<uint64_t>(entry(name).packedSize, bytes.size());
  return read(name, std::max(limits::unpackedBytes, limits::unpackedRatio * packed));
}

std::string_view ZipArchive::read(std::string_view name, uint64_t mostBytes) {
  if (auto found = unpacked.find(name); found != unpacked.end())
    return found->second;
  const Entry &wanted = entry(name);
  if (wanted.size > mostBytes)
    fail(path, ": ", name, " is over the limit of ", formatBytes(static_cast<int64_t>(mostBytes)));
  require((wanted.flags & 1) == 0, path, ": ", name, " is encrypted");
  require(wanted.method == stored || wanted.method == deflated, path, ": ", name,
          " is compressed with zip method ", wanted.method, "; only deflate is supported");

  Cursor header(bytes, path);
  uint64_t nameBytes = header.skip(wanted.headerOffset).expect(localHeaderMark).skip(22).integer(2);
  uint64_t extraBytes = header.integer(2);
  std::string_view packed = header.skip(nameBytes + extraBytes).take(wanted.packedSize);

  constexpr uint64_t bestDeflateRatio = 1032;
  require(wanted.method == stored ? wanted.size == packed.size()
                                  : wanted.size / bestDeflateRatio <= packed.size(),
          path, " is damaged: ", name, " has an impossible size");
  if (wanted.method == stored)
    return packed;
  std::string contents(wanted.size, '\0');
  require(inflateInto(contents, packed, wanted.checksum), path, " is damaged: ", name,
          " does not unpack");
  return unpacked.emplace(name, std::move(contents)).first->second;
}

} // namespace tcc
