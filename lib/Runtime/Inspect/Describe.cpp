#include "HostMemory.h"
#include "Sizes.h"
#include "tcc/Runtime/Inspect.h"
#include "tcc/Support/Error.h"
#include "tcc/Support/Printable.h"
#include "tcc/Support/SharedLibrary.h"
#include "tcc/Support/Units.h"

#include <array>
#include <limits>
#include <map>
#include <set>

namespace tcc {
namespace {

using namespace runtime;

class Description {
public:
  explicit Description(const abi::Program &program) : program(program), sizes(program) {
    for (int64_t index = 0; index < program.entries.count; ++index)
      primaries.insert(scopeOf(entryOf(program, index)));
    line("model ", program.name, ", object format ", program.version);
    addArchitectures();
    addSymbols();
    for (abi::Entry entry : program.entries)
      addEntry(entry);
    addState();
    addMemory();
  }

  std::string text;

private:
  template <typename... Parts> void line(const Parts &...parts) {
    text += printable(concatenate(parts...)) + "\n";
  }
  template <typename... Parts> void section(const Parts &...heading) {
    text += "\n";
    line(heading...);
  }

  void addArchitectures() {
    std::set<std::pair<abi::ImageKind, std::pair<int64_t, bool>>> images;
    for (abi::Module module : program.modules)
      for (abi::Image image : module.images)
        if (image.kind != abi::ImageKind::Cpu)
          images.insert({image.kind, {image.arch, image.archSpecific != 0}});
    std::string list;
    for (auto [kind, arch] : images)
      list += concatenate(list.empty() ? "" : ", ", kind == abi::ImageKind::Ptx ? "PTX for " : "",
                          "sm_", arch.first, arch.second ? "a" : "");
    if (program.isForCpu || program.forCpu)
      list += list.empty() ? "cpu" : ", cpu";
    line("architectures: ", list.empty() ? "any, since it has no kernels" : list);
    if (usesRanks(program))
      line("ranks: ", isReplicated(program) ? "data-parallel" : "it has collectives");
    for (abi::CustomCall call : program.customCalls)
      if (customSymbols.insert(call.symbol).second)
        line("custom op: ", call.symbol);
  }

  /// Such as " of decode", if there are several primary entries.
  std::string ownerOf(abi::Owner owner) const {
    return owner == abi::everyEntry || primaries.size() == 1
               ? ""
               : concatenate(" of ", program.entries[owner - 1].name);
  }

  void addSymbols() {
    if (program.symbols.count > 0)
      section("sizes");
    for (abi::Symbol symbol : program.symbols) {
      abi::Port port = program.ports[symbol.port];
      bool isOpen = symbol.max == std::numeric_limits<int64_t>::max();
      line("  ", symbol.name, ownerOf(port.entry), ": from ", symbol.min,
           isOpen ? "" : concatenate(" to ", symbol.max),
           symbol.divisor > 1 ? concatenate(", a multiple of ", symbol.divisor) : "");
      if (symbol.scale == 1 && symbol.offset == 0)
        nameOfSize[port.shape[symbol.dim]] = symbol.name;
    }
    for (abi::Guard guard : program.guards)
      line("  rule", ownerOf(guard.entry), ": ", guard.rule);
  }

  /// A size that is derived from the symbols shows as "?". The header has its formula.
  std::string typeOf(const abi::Port &port) const {
    std::string shape;
    for (abi::Size size : port.shape) {
      auto named = nameOfSize.find(size);
      shape += shape.empty() ? "" : ", ";
      shape += size >= 0 ? std::to_string(size) : named == nameOfSize.end() ? "?" : named->second;
    }
    return concatenate(nameOf(dtypeOf(port)), "[", shape, "]");
  }

  void addPort(const abi::Port &port) {
    std::string remarks = port.flags & TCC_PORT_REQUIRES_GRAD ? ", takes a gradient" : "";
    remarks += port.flags & TCC_PORT_UPDATED ? ", updated" : "";
    remarks += port.flags & TCC_PORT_SHARDED ? ", sharded" : "";
    remarks += port.flags & TCC_PORT_ON_HOST ? ", on the host" : "";
    for (const char *alias : port.aliases)
      remarks += concatenate(", also '", alias, "'");
    line("  ", describe(port), ": ", typeOf(port), remarks);
  }

  void addEntry(const abi::Entry &entry) {
    section(program.name, "_", entry.name, ", in ", entry.steps.count, " steps");
    for (abi::Argument argument : entry.arguments)
      addPort(program.ports[argument.port]);
  }

  void addState() {
    section("state");
    for (abi::Port port : program.ports)
      if (isState(port))
        addPort(port);
  }

  void addMemory() {
    size_t state = 0, optimizer = 0, gradients = 0, onHost = hostBlockBytes(program);
    for (abi::Port port : program.ports) {
      if (isParameterGradient(program, port))
        gradients += sizes.bytesOf(port);
      else if (sideOf(port) == Side::Host)
        onHost += sizes.bytesOf(port);
      else if (isState(port))
        (port.role == TCC_ROLE_OPTIMIZER ? optimizer : state) += sizes.bytesOf(port);
    }
    section("memory");
    for (auto [name, bytes] : {std::pair("state", state),
                               {"optimizer", optimizer},
                               {"gradients", gradients},
                               {"on the host", onHost},
                               {"packed weights", static_cast<size_t>(program.cacheBytes)}})
      if (bytes > 0)
        line("  ", name, ": ", formatBytes(static_cast<int64_t>(bytes)));
    for (abi::Owner scope : primaries) {
      if (entryOf(program, scope - 1).memory.savedBytes != 0)
        line("  saved", ownerOf(scope), ": ", describeBlock(scope, &abi::MemoryPlan::savedBytes));
      line("  workspace", ownerOf(scope), ": ",
           describeBlock(scope, &abi::MemoryPlan::workspaceBytes));
    }
  }

  /// The most that the entries of `scope` need.
  std::string describeBlock(abi::Owner scope, abi::Size abi::MemoryPlan::*block) {
    std::vector<int64_t> largest;
    for (abi::Symbol symbol : program.symbols)
      largest.push_back(symbol.max - symbol.max % symbol.divisor);
    int64_t most = 0;
    bool varies = false;
    try {
      for (int64_t index = 0; index < program.entries.count; ++index) {
        abi::Entry entry = entryOf(program, index);
        if (scopeOf(entry) != scope)
          continue;
        if (entry.memory.*block < 0) {
          sizes.bind(largest.data(), scope);
          varies = hasSymbols(program, scope);
        }
        most = std::max(most, sizes(entry.memory.*block));
      }
    } catch (const Error &) {
      return "it depends on the sizes";
    }
    return formatBytes(most) + (varies ? " at the largest sizes" : "");
  }

  const abi::Program &program;
  Sizes sizes;
  std::set<abi::Owner> primaries;
  std::map<abi::Size, std::string> nameOfSize;
  std::set<std::string> customSymbols;
};

} // namespace

std::string describeLibrary(const std::filesystem::path &library) {
  SharedLibrary loaded({std::filesystem::absolute(library).string()});
  const auto *program = loaded.find<const tcc_program *const>(abi::libraryProgramSymbol);
  require(program != nullptr, "it holds no model that tcc compiled");
  return Description(tablesOf(*program)).text;
}

} // namespace tcc
