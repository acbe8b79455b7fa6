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

/// First all that guards say already, and then each further pair that agrees in the example.
llvm::SmallVector<Renamings> renamingsToTry(prim::Builder &b, llvm::ArrayRef<Argument> arguments) {
  Shape sizes;
  collectSizes(arguments, sizes);
  Renamings known, likely;
  for (auto [index, from] : llvm::enumerate(sizes)) {
    for (const Expr &to : ShapeRef(sizes).take_front(index)) {
      if (ops::isEnsured(b, isEqual(from, to)))
        known.push_back({from, to});
      else if (from.typical() == to.typical())
        likely.push_back({from, to});
    }
  }
  llvm::SmallVector<Renamings> attempts;
  if (!known.empty())
    attempts.push_back(known);
  for (const Renaming &pair : likely)
    attempts.emplace_back(known).push_back(pair);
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
      if (ops::ensureEqual(ctx.builder(), renamings.back().to, renamings.back().from))
        return results;
    }
    throw;
  }
}

} // namespace tcc::fakeprop
