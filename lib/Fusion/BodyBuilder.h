#pragma once

#include "Roots.h"
#include "tcc/Fusion/KernelPlan.h"

#include "llvm/ADT/SetVector.h"

#include <unordered_map>

namespace tcc::fusion {

/// The space of a reduction or a scan. That of a reduction in row tiles is the rows that it
/// combines.
std::optional<ReductionSpace> reductionSpaceOf(mlir::Operation *root);
std::optional<int64_t> rowTileOf(mlir::Operation *root);
/// The points at which a root is computed: the input of a reduction or a transposed copy, the
/// update of a slice, and any other op's result.
ShapeRef domainOf(mlir::Operation *root);

/// Turns roots into scalar code by following index maps back to stored values. The same code
/// tells Grouping what a root reads, and writes the kernels.
class BodyBuilder {
public:
  /// Gives the kernel's buffer for a stored value.
  using BufferLookup = std::function<mlir::Value(mlir::Value stored)>;

  BodyBuilder(const Roots &roots, mlir::Block *body, mlir::MLIRContext *context,
              BufferLookup lookup);

  /// Computes the element at `position` in the root's domain. Roots computed later use this
  /// value and load nothing, so they must need it at this very element.
  void compute(mlir::Operation *root, const Expr &position);
  /// Writes what `compute` made. `position` is the place in the root's result.
  void store(mlir::Operation *root, const Expr &position);

  /// Where `store` would write, given the place in the root's result.
  Expr addressOf(mlir::Operation *root, const Expr &position) const {
    return destinations.lookup_or(root, Destination{position}).address;
  }

  llvm::ArrayRef<Read> reads() const { return recorded; }
  /// The guards that choose between parts of a concatenation.
  ShapeRef conditions() const { return tested; }
  /// The source lines of the ops so far, those that check indices first.
  mlir::Location location() const;

private:
  /// An element of a value. It matters only where no guard is negative; elsewhere the index may be
  /// out of range.
  struct Element {
    mlir::Value value;
    Index index;
    Shape guards;
    bool operator==(const Element &) const = default;
  };
  struct Destination {
    Expr address;
    Shape guards;
  };
  struct HashElement {
    size_t operator()(const Element &e) const {
      return llvm::hash_combine(e.value, ShapeRef(e.index), ShapeRef(e.guards));
    }
  };

  mlir::Value element(mlir::Value value, const Index &index, const Shape &guards);
  mlir::Value load(mlir::Value stored, const Index &index, const Shape &guards);
  mlir::Value evaluate(mlir::Operation *op, const Index &index, const Shape &guards);

  mlir::Value constant(prim::ConstantOp op);
  mlir::Value elementwise(prim::Elementwise op, const Index &index, const Shape &guards);
  mlir::Value concat(prim::ConcatOp op, const Index &index, const Shape &guards);
  mlir::Value pad(prim::PadOp op, const Index &index, const Shape &guards);
  mlir::Value gather(prim::GatherOp op, const Index &index, const Shape &guards);
  mlir::Value checkIndex(prim::CheckIndexOp op, const Index &index, const Shape &guards);
  mlir::Value random(prim::RandomOp op, const Index &index);
  mlir::Value reduce(prim::ReduceOp op, const Index &index);
  mlir::Value scan(prim::CumulativeOp op, const Index &index);
  mlir::Value search(prim::SearchOp op, const Index &index);
  mlir::Value segmentSum(prim::SegmentSumOp op, const Index &index);
  mlir::Value updateSlice(prim::UpdateSliceOp op, const Index &index);

  /// The element of `part` where `conditions` hold, and `otherwise` elsewhere. If that is null, it
  /// is never needed.
  mlir::Value piece(mlir::Value part, const Index &index, Shape guards, ShapeRef conditions,
                    mlir::Value otherwise);
  /// A buffer that is read in a way that no index map describes.
  mlir::Value wholeBuffer(mlir::Value value);
  Expr bind(mlir::Value position, const Expr &extent);
  llvm::SmallVector<mlir::Value> boundIn(ShapeRef maps, ShapeRef more = {}) const;
  prim::ExprsAttr attributeOf(ShapeRef guards) const;
  mlir::Value indexValue(const Expr &map);
  mlir::Value inside(ShapeRef guards);
  mlir::Type scalarTypeOf(mlir::Value tensor) const;

  const Roots &roots;
  mlir::ImplicitLocOpBuilder b;
  BufferLookup lookup;
  std::unordered_map<Element, mlir::Value, HashElement> known;
  llvm::DenseMap<mlir::Value, mlir::Value> computed;
  /// Of the roots that write elsewhere than at the point where they are computed.
  llvm::DenseMap<mlir::Operation *, Destination> destinations;
  llvm::StringMap<mlir::Value> variables;
  llvm::DenseMap<std::pair<mlir::Value, mlir::Attribute>, Expr> bindings;
  llvm::SmallVector<Read> recorded;
  Shape tested;
  llvm::SetVector<mlir::Location> checkLines, lines;
  /// The size of the smallest tensor between the root and the element being evaluated.
  Expr reach;
};

} // namespace tcc::fusion
