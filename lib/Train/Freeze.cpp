#include "prim/Rewrite.h"
#include "tcc/Autodiff/Sweep.h"
#include "tcc/Train/Names.h"
#include "tcc/Train/Passes.h"
#include "tcc/Transforms/Glob.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

#define GEN_PASS_DEF_FREEZEPASS
#include "tcc/Train/Passes.h.inc"

std::set<std::string> train::matchParameters(ArrayRef<Port> arguments, ArrayRef<std::string> globs,
                                             const char *flag) {
  auto parameters =
      llvm::make_filter_range(arguments, [](auto &p) { return p.role == Role::Parameter; });
  std::set<std::string> matched;
  for (const std::string &glob : globs) {
    llvm::GlobPattern pattern = compileGlob(flag, glob);
    auto matches = [&](StringRef name) { return pattern.match(name); };
    bool any = false;
    for (const Port &port : parameters) {
      if (matches(port.name) || llvm::any_of(port.aliases, matches)) {
        matched.insert(port.name);
        any = true;
      }
    }
    require(any, flag, "=", glob, " matches no parameter",
            parameters.empty()
                ? ""
                : "; a glob covers a whole name, such as " + parameters.begin()->name);
  }
  return matched;
}

struct Freeze : impl::FreezePassBase<Freeze> {
  using Base::Base;

  void run(ModuleOp program) override {
    Entries entries = entriesToDifferentiate(program);
    require(!entries.empty(), "--freeze comes too late: the program has its gradients already");
    SmallVector<Port> arguments;
    for (func::FuncOp entry : entries)
      arguments.append(portsOf(entry).arguments);
    std::set<std::string> frozen = train::matchParameters(arguments, globs, "--freeze");
    for (func::FuncOp entry : entries) {
      Ports ports = portsOf(entry);
      for (Port &port : ports.arguments)
        if (port.role == Role::Parameter && frozen.contains(port.name))
          port.requiresGrad = false;
      setPorts(entry, ports.arguments, ports.results);
    }
  }
};

} // namespace tcc
