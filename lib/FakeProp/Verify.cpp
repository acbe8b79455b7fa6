#include "Verify.h"

#include "prim/Port.h"
#include "tcc/Support/Error.h"

#include <map>
#include <set>

using namespace mlir;
using tcc::prim::Port;
using tcc::prim::Role;

namespace tcc::fakeprop {

using PortKey = std::pair<Role, std::string>;

static void verifyOnlyPrimitives(func::FuncOp function) {
  require(llvm::all_of(function.getArgumentTypes(), llvm::IsaPred<prim::TensorType>),
          "a functional program takes only !prim.tensor");
  for (Operation &op : function.front().without_terminator())
    require(isa_and_nonnull<prim::PrimDialect>(op.getDialect()), op.getName().getStringRef().str(),
            " is not a primitive");
}

static void verifyDraws(func::FuncOp function, const std::set<PortKey> &updated) {
  std::set<int64_t> draws;
  for (auto random : function.getOps<prim::RandomOp>()) {
    auto state = dyn_cast<BlockArgument>(random.getState());
    Port port = state ? prim::argumentPort(function, state.getArgNumber()) : Port();
    require(port.role == Role::Random && updated.contains({port.role, port.name}),
            "random numbers must come from a random argument that has an update");
    require(draws.insert(random.getDraw()).second, "draw ", random.getDraw(), " is used twice");
  }
}

void verifyFunctional(func::FuncOp function) {
  verifyOnlyPrimitives(function);

  std::map<PortKey, Type> arguments;
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes())) {
    Port port = prim::argumentPort(function, index);
    require(
        llvm::is_contained(
            {Role::Input, Role::Parameter, Role::Buffer, Role::Constant, Role::Random}, port.role),
        "an argument cannot have the role ", nameOf(port.role).str());
    port.aliases.push_back(port.name);
    for (const std::string &name : port.aliases)
      require(arguments.try_emplace({port.role, name}, type).second, "two arguments are the ",
              nameOf(port.role).str(), " '", name, "'");
  }

  std::set<PortKey> updated;
  std::set<std::string> outputs;
  for (auto [index, type] : llvm::enumerate(function.getResultTypes())) {
    Port port = prim::resultPort(function, index);
    if (port.role == Role::Output) {
      require(outputs.insert(port.name).second, "two outputs are named '", port.name, "'");
      continue;
    }
    require(port.role == Role::Update, "a result cannot have the role ", nameOf(port.role).str());
    auto argument = arguments.find({port.of, port.name});
    require(argument != arguments.end() && argument->second == type, "the update of '", port.name,
            "' fits no argument");
    require(updated.insert(argument->first).second, "'", port.name, "' is updated twice");
  }
  verifyDraws(function, updated);
}

} // namespace tcc::fakeprop
