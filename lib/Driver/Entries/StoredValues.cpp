#include "StoredValues.h"

#include "prim/Port.h"
#include "tcc/Formats/Pt2Archive.h"
#include "tcc/Support/Convert.h"
#include "tcc/Support/Error.h"

#include <deque>

using namespace mlir;

namespace tcc {
namespace {

/// An argument of an entry, and what its file holds for it.
struct Stored {
  BlockArgument argument;
  const ModelFile *file;
  Pt2Archive *archive;
  const Pt2Tensor *tensor;

  bool hasValues() const { return tensor && tensor->hasData && tensor->problem.empty(); }
};

using StoredByName = std::map<std::string, SmallVector<Stored, 2>>;

bool haveEqualValues(const Stored &a, const Stored &b) {
  const TensorLayout &first = a.tensor->layout, &second = b.tensor->layout;
  std::string one, other;
  return first.dtype == second.dtype && first.sizes == second.sizes &&
         denseAs(first.dtype, a.archive->read(*a.tensor), one) ==
             denseAs(first.dtype, b.archive->read(*b.tensor), other);
}

/// Export numbers the tensors that a model's code makes, so such a name says nothing of the values.
bool mayBeOneConstant(StringRef name, const Stored &a, const Stored &b) {
  return a.hasValues() && b.hasValues() ? haveEqualValues(a, b) : !name.contains("lifted_tensor_");
}

/// Returns the arguments that clash, but that nothing reads: the importer has written those scalar
/// literals into the graph.
DenseSet<Value> compareConstants(const StoredByName &constants) {
  DenseSet<Value> unread;
  for (const auto &[name, all] : constants) {
    bool isRead = llvm::any_of(all, [](const Stored &one) { return !one.argument.use_empty(); });
    for (auto [index, later] : llvm::enumerate(all)) {
      for (const Stored &earlier : ArrayRef(all).take_front(index)) {
        if (mayBeOneConstant(name, earlier, later))
          continue;
        require(!isRead, earlier.file->path.string(), " and ", later.file->path.string(),
                " both have a constant '", name, "' and do not hold the same values for it, but ",
                "entries share their state by name; register each as a buffer with a name of its ",
                "own, and export again");
        unread.insert_range(llvm::map_range(all, [](const Stored &one) { return one.argument; }));
      }
    }
  }
  return unread;
}

/// One matrix tells two models apart, and the smallest costs next to nothing to read.
void compareWeights(ModuleOp program, const StoredByName &parameters) {
  std::map<std::pair<const ModelFile *, const ModelFile *>, std::pair<Stored, Stored>> samples;
  for (const auto &all : llvm::make_second_range(parameters)) {
    for (auto [earlier, later] : llvm::zip(all, llvm::drop_begin(all))) {
      if (!earlier.hasValues() || !later.hasValues() || later.tensor->layout.sizes.size() < 2 ||
          earlier.argument.getType() != later.argument.getType())
        continue;
      auto &sample = samples.try_emplace({earlier.file, later.file}, earlier, later).first->second;
      if (later.tensor->layout.denseBytes() < sample.second.tensor->layout.denseBytes())
        sample = {earlier, later};
    }
  }
  for (const auto &[earlier, later] : llvm::make_second_range(samples))
    if (!haveEqualValues(earlier, later))
      emitWarning(program.getLoc(),
                  concatenate(earlier.file->path.string(), " and ", later.file->path.string(),
                              " hold different values for '", later.tensor->name,
                              "'; their entries share it, and it keeps those that load last"));
}

} // namespace

void compareStoredValues(ModuleOp program, ArrayRef<ModelFile> files) {
  std::deque<Pt2Archive> archives;
  StoredByName constants, parameters;
  for (auto [entry, file] : llvm::zip_equal(prim::entryPointsOf(program), files)) {
    Pt2Archive &archive = archives.emplace_back(file.path);
    for (BlockArgument argument : entry.getArguments()) {
      prim::Port port = prim::argumentPort(entry, argument.getArgNumber());
      Stored stored{argument, &file, &archive, archive.find(port.name)};
      if (port.role == prim::Role::Parameter)
        parameters[port.name].push_back(stored);
      if (port.role != prim::Role::Constant)
        continue;
      constants[port.name].push_back(stored);
      for (const std::string &alias : port.aliases)
        constants[alias].push_back(stored);
    }
  }
  compareWeights(program, parameters);
  DenseSet<Value> unread = compareConstants(constants);
  for (func::FuncOp entry : prim::entryPointsOf(program)) {
    BitVector erased(entry.getNumArguments());
    for (BlockArgument argument : entry.getArguments())
      erased[argument.getArgNumber()] = unread.contains(argument);
    (void)entry.eraseArguments(erased);
  }
}

} // namespace tcc
