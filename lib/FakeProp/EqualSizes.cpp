#include "EqualSizes.h"

#include "tcc/Ops/Ensure.h"
#include "tcc/Symbolic/Relations.h"

using tcc::ops::Argument;
using tcc::prim::Tensor;

namespace tcc::fakeprop {
namespace {

struct Renaming {
  Expr from, to;
};
using Renamings = llvm::SmallVector<Renaming, 1>;

void collectSizes(llvm::ArrayRef<Argument> arguments, Shape &sizes) {
  for (const Argument &argument : arguments) {
    if (const auto *list = argument.getIf<Argument::List>())
      collectSizes(*list, sizes);
    else if (const auto *tensor = argument.getIf<Tensor>())
      for (const Expr &size : tensor->sizes())
        if (!llvm::is_contained(sizes, size))
          sizes.push_back(size);
  }
}

Argument::List renamed(llvm::ArrayRef<Argument> arguments, const Renamings &renamings) {
  Argument::List result;
  for (const Argument &argument : arguments) {
    if (const auto *list = argument.getIf<Argument::List>()) {
      result.push_back({renamed(*list, renamings)});
    } else if (const auto *tensor = argument.getIf<Tensor>()) {
      Shape sizes(tensor->sizes());
      for (const Renaming &renaming : llvm::reverse(renamings))
        std::ranges::replace(sizes, renaming.from, renaming.to);
      result.push_back({ops::relabel(*tensor, sizes)});
    } else {
      result.push_back(argument);
    }
  }
  return result;
}

/// First all that guards say already. Then, fewest first, further pairs that agree in the example.
llvm::SmallVector<Renamings> renamingsToTry(prim::Builder &b, llvm::ArrayRef<Argument> arguments) {
  constexpr size_t mostAttempts = 256;
  Shape sizes;
  collectSizes(arguments, sizes);
  Renamings known, likely;
  auto consider = [&](const Expr &from, const Expr &to) {
    if (ops::isEnsured(b, isEqual(from, to)))
      known.push_back({from, to});
    else if (from.hint() == to.hint())
      likely.push_back({from, to});
  };
  for (auto [index, from] : llvm::enumerate(sizes))
    for (const Expr &to : ShapeRef(sizes).take_front(index))
      consider(from, to);
  // Export broadcasts a size such as n // 4 that is 1 in the example.
  for (const Expr &size : sizes)
    if (!size.isConstant())
      consider(size, 1);

  llvm::SmallVector<Renamings> attempts = {known};
  llvm::SmallVector<size_t> firstUnused = {0};
  for (size_t base = 0; base < attempts.size() && attempts.size() < mostAttempts; ++base) {
    for (size_t next = firstUnused[base]; next < likely.size(); ++next) {
      attempts.push_back(attempts[base]);
      attempts.back().push_back(likely[next]);
      firstUnused.push_back(next + 1);
    }
  }
  if (known.empty())
    attempts.erase(attempts.begin());
  return attempts;
}

} // namespace

ops::Results runWithEqualSizes(const ops::Definition &definition, ops::OpContext &ctx,
                               llvm::ArrayRef<Argument> arguments) {
  try {
    return definition.run(ctx, arguments);
  } catch (const Error &) {
    for (const Renamings &renamings : renamingsToTry(ctx.builder(), arguments)) {
      ops::Results results;
      try {
        results = definition.run(ctx, renamed(arguments, renamings));
      } catch (const Error &) {
        continue;
      }
      if (llvm::all_of(renamings, [&](const Renaming &pair) {
            return ops::ensureEqual(ctx.builder(), pair.to, pair.from);
          }))
        return results;
    }
    throw;
  }
}

} // namespace tcc::fakeprop
