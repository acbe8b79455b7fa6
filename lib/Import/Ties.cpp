#include "Ties.h"

#include "aten/Aten.h"
#include "tcc/Support/Error.h"

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/IntEqClasses.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using tcc::prim::Port;
using tcc::prim::Role;

namespace tcc::importer {
namespace {

const Pt2Tensor *storedTensor(const Port &port, const Pt2Archive &archive) {
  const Pt2Tensor *tensor = port.role == Role::Input ? nullptr : archive.find(port.name);
  return tensor && tensor->hasData ? tensor : nullptr;
}

/// The same for all the names of one view of one storage.
const std::string &identityOf(const Pt2Tensor &tensor) {
  return tensor.tiedTo.empty() ? tensor.name : tensor.tiedTo;
}

void joinSharedStorage(Block &body, ArrayRef<Port> ports, const Pt2Archive &archive,
                       llvm::IntEqClasses &ties) {
  std::map<std::tuple<std::string, Role, bool>, SmallVector<unsigned>> groups;
  for (auto [index, port] : llvm::enumerate(ports)) {
    const Pt2Tensor *tensor = storedTensor(port, archive);
    if (!tensor)
      continue;
    // Export lifts a buffer again, as a constant, where the model reaches it through a plain
    // object. Transformers' static cache is one.
    auto same = groups.lower_bound({identityOf(*tensor), Role::Buffer, false});
    if (port.role == Role::Constant && same != groups.end() &&
        std::get<std::string>(same->first) == identityOf(*tensor) &&
        std::get<Role>(same->first) == Role::Buffer)
      same->second.push_back(index);
    else
      groups[{identityOf(*tensor), port.role, port.requiresGrad}].push_back(index);
  }
  for (const auto &group : llvm::make_second_range(groups)) {
    // A graph reads a tied parameter by one name. Two that it reads share only their data, and each
    // has its own gradient.
    auto isRead = [&](unsigned index) { return !body.getArgument(index).use_empty(); };
    if (ports[group.front()].requiresGrad && llvm::count_if(group, isRead) > 1)
      continue;
    for (unsigned index : group)
      ties.join(group.front(), index);
  }
}

/// A pickle says which names are one object, with or without data. PyTorch 2.4 reads such a
/// parameter by each name. 2.6 and 2.7 give all its inputs the last name, so they get theirs back.
void joinSameObjects(MutableArrayRef<Port> ports, const Pt2Archive &archive,
                     llvm::IntEqClasses &ties) {
  llvm::StringSet<> inGraph;
  std::map<std::pair<std::string, Role>, SmallVector<unsigned>> groups;
  for (auto [index, port] : llvm::enumerate(ports)) {
    const Pt2Tensor *tensor = port.role == Role::Input ? nullptr : archive.find(port.name);
    if (tensor && !tensor->object.empty()) {
      inGraph.insert(port.name);
      groups[{tensor->object, port.role}].push_back(index);
    }
  }
  llvm::StringMap<SmallVector<StringRef>> lostNames;
  for (const Pt2Tensor &tensor : llvm::reverse(archive.tensors()))
    if (!inGraph.contains(tensor.name))
      lostNames[tensor.object].push_back(tensor.name);
  for (const auto &[key, group] : groups) {
    SmallVector<StringRef> &lost = lostNames[key.first];
    for (unsigned index : group) {
      ties.join(group.front(), index);
      if (index != group.back() && ports[index].name == ports[group.back()].name && !lost.empty())
        ports[index].name = lost.pop_back_val();
    }
  }
}

std::optional<unsigned> indexOfState(ArrayRef<Port> ports, StringRef name, const std::string &flag,
                                     const ImportOptions &options) {
  const Port *nearest = nullptr;
  auto distance = [&](const Port &port) {
    return StringRef(port.name).ends_with(name) ? 0 : name.edit_distance(port.name);
  };
  for (auto [index, port] : llvm::enumerate(ports)) {
    if (port.role == Role::Input)
      continue;
    if (port.name == name)
      return index;
    if (!nearest || distance(port) < distance(*nearest))
      nearest = &port;
  }
  options.onUnmatchedFlag(
      flag, concatenate(flag, ": the model has no parameter or buffer '", name.str(), "'",
                        nearest ? "; the nearest name is '" + nearest->name + "'" : ""));
  return std::nullopt;
}

bool differInData(const Port &a, const Port &b, const Pt2Archive &archive) {
  const Pt2Tensor *first = storedTensor(a, archive), *second = storedTensor(b, archive);
  return first && second && identityOf(*first) != identityOf(*second);
}

void joinByOption(Block &body, ArrayRef<Port> ports, const Pt2Archive &archive,
                  const NamePair &names, const ImportOptions &options, llvm::IntEqClasses &ties) {
  std::string flag = concatenate("--tie=", names.first, "=", names.second);
  std::optional<unsigned> first = indexOfState(ports, names.first, flag, options);
  std::optional<unsigned> second = indexOfState(ports, names.second, flag, options);
  if (!first || !second)
    return;
  unsigned a = *first, b = *second;
  auto describe = [&](unsigned index) {
    auto type = cast<aten::TensorType>(body.getArgument(index).getType());
    return concatenate("a ", nameOf(ports[index].role).str(), " of ", nameOf(type.getDtype()),
                       toString(type.getSizes()));
  };
  require(describe(a) == describe(b), flag, ": the first is ", describe(a), " and the second ",
          describe(b));
  require(!differInData(ports[a], ports[b], archive), flag,
          ": the file holds separate weights for the two; tie them in the model and export again");
  ties.join(a, b);
}

/// Calls `visit` with the offset of each element, in bytes.
void forEachElement(const TensorLayout &layout, size_t axis, int64_t offset,
                    llvm::function_ref<void(int64_t)> visit) {
  if (axis == layout.sizes.size())
    return visit(offset * byteWidth(layout.dtype));
  for (int64_t step : llvm::seq(layout.sizes[axis]))
    forEachElement(layout, axis + 1, offset + step * layout.strides[axis], visit);
}

/// Of two views whose extents overlap. Blocks of one matrix's columns share nothing.
bool shareElements(const TensorLayout &a, const TensorLayout &b) {
  auto hasGaps = [](const TensorLayout &layout) {
    return layout.denseBytes() < layout.storageBytes() - layout.offset * byteWidth(layout.dtype);
  };
  int64_t bytes = std::max(a.storageBytes(), b.storageBytes());
  if (a.dtype != b.dtype || !hasGaps(a) || !hasGaps(b) || bytes > UINT32_MAX)
    return true;
  BitVector isTaken(bytes);
  bool share = false;
  forEachElement(a, 0, a.offset, [&](int64_t at) { isTaken.set(at); });
  forEachElement(b, 0, b.offset, [&](int64_t at) { share |= isTaken.test(at); });
  return share;
}

} // namespace

void joinTies(Block &body, SmallVectorImpl<Port> &ports, const Pt2Archive &archive,
              const ImportOptions &options) {
  llvm::IntEqClasses ties(ports.size());
  joinSameObjects(ports, archive, ties);
  joinSharedStorage(body, ports, archive, ties);
  for (const auto &names : options.ties)
    joinByOption(body, ports, archive, names, options, ties);

  BitVector joined(ports.size());
  for (unsigned index : llvm::seq<unsigned>(ports.size())) {
    unsigned first = ties.findLeader(index);
    if (first == index)
      continue;
    if (const std::string &name = ports[index].name;
        ports[index].role == ports[first].role && name != ports[first].name &&
        !llvm::is_contained(ports[first].aliases, name))
      ports[first].aliases.push_back(name);
    ports[first].requiresGrad |= ports[index].requiresGrad;
    body.getArgument(index).replaceAllUsesWith(body.getArgument(first));
    joined.set(index);
  }
  body.eraseArguments(joined);
  SmallVector<Port> kept;
  for (auto [index, port] : llvm::enumerate(ports))
    if (!joined[index])
      kept.push_back(std::move(port));
  ports = std::move(kept);
}

bool hidesTies(Block &body, ArrayRef<Port> ports, Pt2Archive &archive) {
  bool listsTies = archive.extraFile(Pt2Archive::additionsName).has_value();
  return llvm::any_of(body.getArguments(), [&](BlockArgument argument) {
    const Port &port = ports[argument.getArgNumber()];
    const Pt2Tensor *stored = port.role == Role::Parameter ? archive.find(port.name) : nullptr;
    if (!stored || stored->hasData)
      return false;
    // tcc.export and pickles tell the ties that the module had, but to("meta") has undone those.
    return cast<aten::TensorType>(argument.getType()).getDevice() == "meta" ||
           (!listsTies && stored->object.empty());
  });
}

std::vector<std::string> findOverlaps(ArrayRef<Port> ports, const Pt2Archive &archive,
                                      ArrayRef<NamePair> known) {
  struct Extent {
    size_t port;
    int64_t begin, end;
  };
  std::vector<std::string> overlaps(ports.size());
  llvm::StringMap<SmallVector<Extent, 1>> byStorage;
  for (auto [index, port] : llvm::enumerate(ports)) {
    const Pt2Tensor *tensor = storedTensor(port, archive);
    if (!tensor || tensor->layout.elementCount() == 0)
      continue;
    const TensorLayout &layout = tensor->layout;
    Extent extent{index, layout.offset * byteWidth(layout.dtype), layout.storageBytes()};
    auto &others = byStorage[tensor->storage];
    for (const Extent &other : others) {
      if (other.begin < extent.end && extent.begin < other.end &&
          shareElements(layout, storedTensor(ports[other.port], archive)->layout)) {
        overlaps[index] = ports[other.port].name;
        overlaps[other.port] = port.name;
      }
    }
    others.push_back(extent);
  }
  for (const auto &[name, other] : known) {
    auto named = [&](const std::string &wanted) {
      return llvm::find_if(ports, [&](const Port &port) {
        return port.role != Role::Input &&
               (port.name == wanted || llvm::is_contained(port.aliases, wanted));
      });
    };
    if (const Port *port = named(name); port != ports.end() && port != named(other))
      overlaps[port - ports.begin()] = other;
  }
  return overlaps;
}

} // namespace tcc::importer
