// PyTorch's functional collectives. A program has one group, so their `group_name` says nothing.
#include "Families.h"
#include "prim/Collective.h"
#include "tcc/Ops/Ensure.h"

#include "llvm/ADT/StringSwitch.h"

namespace tcc::ops {
namespace {

using llvm::StringRef;
using prim::RankReduction;

RankReduction reductionNamed(StringRef name) {
  auto known = llvm::StringSwitch<std::optional<RankReduction>>(name)
                   .Case("sum", RankReduction::Sum)
                   .Case("avg", RankReduction::Mean)
                   .Case("product", RankReduction::Prod)
                   .Case("max", RankReduction::Max)
                   .Case("min", RankReduction::Min)
                   .Default(std::nullopt);
  if (!known)
    fail("NCCL has no reduction '", name.str(), "'");
  return *known;
}

void requireEvenParts(Tensor x, int64_t ranks) {
  require(ranks > 0 && x.rank() > 0 && ensureEqual(x.builder(), mod(x.size(0), ranks), 0), ranks,
          " ranks cannot divide the first dimension evenly");
}

Tensor allReduce(Tensor x, StringRef name) { return prim::allReduce(x, reductionNamed(name)); }

Tensor allGather(Tensor x, int64_t ranks) {
  return prim::allGather(x.rank() == 0 ? unsqueeze(x, 0) : x, ranks);
}

Tensor reduceScatter(Tensor x, StringRef name, int64_t ranks) {
  requireEvenParts(x, ranks);
  return prim::reduceScatter(x, reductionNamed(name), ranks);
}

Tensor allToAll(Tensor x, const Shape &received, const Shape &sent) {
  require(!sent.empty() && llvm::all_equal(sent) && received == sent,
          "tcc exchanges only parts of one size; pad them to the largest");
  requireEvenParts(x, std::ssize(sent));
  return prim::allToAll(x, std::ssize(sent));
}

/// The same op on each tensor of a list.
template <typename... Settings> auto coalesced(Tensor (*one)(Tensor, Settings...)) {
  return [one](const Tensors &inputs, Settings... settings) -> Tensors {
    return llvm::map_to_vector<4>(inputs, [&](Tensor x) { return one(x, settings...); });
  };
}

/// The planner puts each wait where the result is first needed.
Tensor wait(OpContext &ctx, Tensor x) {
  ctx.returnsSelf();
  return x;
}

} // namespace

void addCollectives(OpTable &ops) {
  for (std::string space : {"_c10d_functional::", "_c10d_functional_autograd::"}) {
    ops.add(space +
                "all_gather_into_tensor(Tensor input, int group_size, str group_name) -> Tensor",
            allGather);
    ops.add(space + "reduce_scatter_tensor(Tensor input, str reduce_op, int group_size, "
                    "str group_name) -> Tensor",
            reduceScatter);
    ops.add(space + "all_to_all_single(Tensor input, SymInt[] output_split_sizes, "
                    "SymInt[] input_split_sizes, str group_name) -> Tensor",
            allToAll);
  }
  std::string space = "_c10d_functional::";
  ops.add(space + "all_reduce(Tensor input, str reduce_op, str group_name) -> Tensor", allReduce);
  ops.add(space + "broadcast(Tensor input, int src, str group_name) -> Tensor",
          prim::broadcastFrom);
  ops.add(space +
              "all_reduce_coalesced(Tensor[] inputs, str reduce_op, str group_name) -> Tensor[]",
          coalesced(allReduce));
  ops.add(space + "all_gather_into_tensor_coalesced(Tensor[] inputs, int group_size, "
                  "str group_name) -> Tensor[]",
          coalesced(allGather));
  ops.add(space + "reduce_scatter_tensor_coalesced(Tensor[] inputs, str reduce_op, int group_size, "
                  "str group_name) -> Tensor[]",
          coalesced(reduceScatter));
  ops.add(space + "wait_tensor(Tensor tensor) -> Tensor", wait);
  ops.add(space + "_wrap_tensor_autograd(Tensor input) -> Tensor", wait);
}

} // namespace tcc::ops
