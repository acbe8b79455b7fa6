#include "Alignment.h"

#include "kernel/Variant.h"

#include <numeric>

using namespace mlir;

namespace tcc {
namespace {

/// The widest vector of a thread.
constexpr int64_t largestUnit = 8;

const Atom &atomOf(const Expr &symbol) { return *symbol.terms().front().factors.front(); }

/// The multiples of `unit` in the symbol's range, counted in units and without 0.
Interval rangeInUnits(const AlignedSize &size) {
  Interval range = size.symbol.range();
  return {std::max<int64_t>(llvm::divideCeilSigned(range.min, size.unit), 1),
          range.max == Interval::unbounded ? range.max : range.max / size.unit};
}

/// Puts aligned sizes into the expressions of a kernel.
class Aligner {
public:
  Aligner(kernel::FuncOp kernel, ArrayRef<AlignedSize> sizes) {
    for (const AlignedSize &size : sizes) {
      const Atom &atom = atomOf(size.symbol);
      meanings[atom.name] = size.symbol;
      if (size.unit == 1)
        continue;
      // Attention needs only a divisor. Its tiles, and so its sums, follow the typical size.
      if (kernel.getAttention()) {
        replacements[atom.name] =
            Expr::symbol(atom.name, atom.range, atom.hint, std::lcm(atom.divisor, size.unit));
        continue;
      }
      std::string name = atom.name + "_by" + std::to_string(size.unit);
      replacements[atom.name] =
          size.unit * Expr::symbol(name, rangeInUnits(size), atom.hint / size.unit,
                                   atom.divisor / std::gcd(atom.divisor, size.unit));
      meanings[name] = floorDiv(size.symbol, size.unit);
    }
  }

  Expr operator()(const Expr &e) const {
    return e.substitute([&](const Atom &symbol) {
      auto found = replacements.find(symbol.name);
      return found == replacements.end() ? std::nullopt : std::optional(found->second);
    });
  }

  Expr meaningOf(const Expr &symbol) const { return meanings.at(atomOf(symbol).name); }

private:
  llvm::StringMap<Expr> replacements, meanings;
};

int64_t vectorWidthOf(kernel::SpaceOp space, const Expr &lastSize) {
  IntegerAttr most = kernel::maxVectorWidthAttribute.of(space);
  return most ? std::gcd(most.getInt(), lastSize.knownDivisor()) : space.getVectorWidth();
}

/// How many lanes along `variable` one instruction can serve.
int64_t widthOf(const Expr &map, ShapeRef guards, StringRef variable, int64_t vectorWidth) {
  for (int64_t width = vectorWidth; width > 1; width /= 2) {
    auto at = [&](const Expr &e, int64_t lane) {
      return e.substitute(variable, width * Expr::symbol(variable) + lane);
    };
    Expr first = at(map, 0), last = at(map, width - 1);
    auto isShared = [&](const Expr &guard) {
      return floorDiv(at(guard, 0), width) == floorDiv(at(guard, width - 1), width);
    };
    if ((last == first || (last == first + (width - 1) && first.knownDivisor() % width == 0)) &&
        llvm::all_of(guards, isShared))
      return width;
  }
  return 1;
}

int64_t totalWidth(kernel::SpaceOp space, const Aligner &aligned) {
  StringRef variable = kernel::SpaceOp::variablesOf(space.getKind()).take_back();
  int64_t vectorWidth = vectorWidthOf(space, aligned(space.getSizes().back()));
  int64_t total = 0;
  for (Operation &op : *space.getBody()) {
    Shape guards;
    if (auto load = dyn_cast<kernel::LoadOp>(op))
      guards = llvm::map_to_vector<4>(load.getGuards(), aligned);
    if (auto map = op.getAttrOfType<prim::ExprAttr>("map"); map && !isa<kernel::IndexOp>(op))
      total += widthOf(aligned(map.getValue()), guards, variable, vectorWidth);
  }
  return total;
}

/// Only tensors of scores have rows whose length is a run-time size.
int64_t totalWidth(kernel::AttentionOp attention, const Aligner &aligned) {
  using enum kernel::TensorRole;
  int64_t total = 0;
  for (kernel::TensorRole role : {Mask, Bias, BiasGradient}) {
    kernel::TensorOp tensor = attention.find(role);
    if (!tensor || tensor.getStrides()[3] != 1)
      continue;
    // Eight bytes of a mask are enough for an asynchronous copy, and ask less of the length.
    int64_t width = tensor.getBuffer().getType().getElementType().isF32() ? 4 : 8;
    ShapeRef strides = tensor.getStrides();
    for (const Expr &e :
         {tensor.getOffset(), strides[0], strides[1], strides[2], attention.getKeys()})
      width = std::gcd(width, aligned(e).knownDivisor());
    total += width;
  }
  return total;
}

int64_t totalWidth(kernel::FuncOp kernel, ArrayRef<AlignedSize> sizes) {
  Aligner aligned(kernel, sizes);
  if (kernel::AttentionOp attention = kernel.getAttention())
    return totalWidth(attention, aligned);
  int64_t total = 0;
  for (auto space : kernel.getOps<kernel::SpaceOp>())
    total += totalWidth(space, aligned);
  return total;
}

} // namespace

SmallVector<AlignedSize> chooseAlignment(kernel::FuncOp kernel) {
  SmallVector<AlignedSize> sizes;
  for (const Expr &symbol : kernel.getSizeSymbols()) {
    AlignedSize size{symbol, largestUnit};
    while (size.unit > 1 && rangeInUnits(size).min >= rangeInUnits(size).max)
      size.unit /= 2;
    sizes.push_back(size);
  }
  // Where either of two sizes would do, the larger is asked: a length rather than a batch.
  std::ranges::sort(sizes, {}, [](const AlignedSize &size) {
    return std::pair(size.symbol.hint(), size.symbol.str());
  });
  int64_t widest = totalWidth(kernel, sizes);
  for (AlignedSize &size : sizes) {
    int64_t enough = std::exchange(size.unit, 1);
    while (size.unit < enough && totalWidth(kernel, sizes) < widest)
      size.unit *= 2;
  }
  return sizes;
}

Shape assumeAlignment(kernel::FuncOp kernel, ArrayRef<AlignedSize> sizes) {
  Aligner aligned(kernel, sizes);
  MLIRContext *context = kernel.getContext();
  kernel.getBody()->walk([&](Operation *op) {
    for (NamedAttribute attribute : op->getAttrDictionary()) {
      if (auto one = dyn_cast<prim::ExprAttr>(attribute.getValue()))
        op->setAttr(attribute.getName(), prim::ExprAttr::get(context, aligned(one.getValue())));
      if (auto several = dyn_cast<prim::ExprsAttr>(attribute.getValue()))
        op->setAttr(
            attribute.getName(),
            prim::ExprsAttr::get(context, llvm::map_to_vector(several.getValues(), aligned)));
    }
    if (auto space = dyn_cast<kernel::SpaceOp>(op))
      space.setVectorWidth(vectorWidthOf(space, space.getSizes().back()));
  });
  return llvm::map_to_vector<4>(kernel.getSizeSymbols(),
                                [&](const Expr &symbol) { return aligned.meaningOf(symbol); });
}

} // namespace tcc
