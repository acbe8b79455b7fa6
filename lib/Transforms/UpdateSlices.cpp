// A write to a part of a tensor arrives as a scatter or a concatenation, which gives every element
// anew. If the tensor is state, the rest is there already: a row of a KV cache should cost that
// row.
#include "prim/Rewrite.h"
#include "prim/Sorting.h"
#include "tcc/Analysis/Formulas.h"
#include "tcc/Analysis/Layout.h"
#include "tcc/Ops/DeviceValues.h"
#include "tcc/Transforms/Passes.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {
#define GEN_PASS_DEF_UPDATESLICESPASS
#include "tcc/Transforms/Passes.h.inc"

namespace {

/// Each write to a tensor waits for the one before, where one kernel could have done them all. So a
/// further write must save at least this much.
constexpr int64_t bytesOfAnotherWrite = 4096;

/// No gradient is taken, so the ops that only steer one count for nothing here.
Value sourceOfElements(Value value) {
  while (isa_and_nonnull<ReshapeOp, DetachOp, RedirectOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

/// A value, and where its elements lie in a larger tensor.
struct Part {
  Value value;
  Shape offsets, sizes;
};

struct Write {
  Value base;
  Part update;
  /// If not null, the first of these is added to the offset along `axis`.
  Value indices;
  int64_t axis = 0;
  /// What the model has computed of the result: all of it, and views that it wrote through. The
  /// innermost is first.
  SmallVector<Part, 2> results;
  /// Each slice has an index of its own, as each sequence of a batch has its length.
  bool isScattered = false;
};

Write wholeOf(Value result, Value base, Value update, int64_t axis, const Expr &count) {
  Shape sizes(typeOf(base).getSizes()), zeros(sizes.size(), 0);
  Write write{base, {update, zeros, sizes}, {}, axis, {{result, zeros, sizes}}};
  write.update.sizes[axis] = count;
  return write;
}

/// What `value` is a slice of, if it lies at `start` along `axis`.
Value slicedAt(Value value, int64_t axis, const Expr &start) {
  auto slice = value.getDefiningOp<SliceOp>();
  return slice && slice.getAxis() == axis && slice.getStart() == start && slice.getStep() == 1
             ? slice.getInput()
             : Value();
}

/// For each axis of `from`, the one of `to` that it is, if the shapes differ only in sizes of 1.
/// Those axes get -1.
std::optional<SmallVector<int64_t>> matchAxes(ShapeRef from, ShapeRef to) {
  SmallVector<int64_t> axes;
  int64_t next = 0;
  for (const Expr &size : from) {
    while (size != 1 && next < std::ssize(to) && to[next] == 1)
      ++next;
    if (size != 1 && (next == std::ssize(to) || to[next] != size))
      return std::nullopt;
    axes.push_back(size == 1 ? -1 : next++);
  }
  return axes;
}

class WriteFinder {
public:
  explicit WriteFinder(Block &body) : body(body) {}

  std::optional<Write> of(Value value) {
    if (auto scatter = value.getDefiningOp<ScatterOp>())
      return ofScatter(scatter);
    auto concat = value.getDefiningOp<ConcatOp>();
    for (size_t part : llvm::seq<size_t>(concat ? concat.getInputs().size() : 0))
      if (std::optional<Write> write = ofConcat(concat, part))
        return narrowed(std::move(*write));
    return std::nullopt;
  }

private:
  std::optional<Write> ofScatter(ScatterOp op) {
    Value indices = op.getIndices();
    Expr count = typeOf(indices).getNumElements(), size = op.getType().getSizes()[op.getAxis()];
    if (op.getAdd() || count.range().min < 1)
      return std::nullopt;
    Write write = wholeOf(op, op.getBase(), op.getUpdates(), op.getAxis(), count);
    if (std::optional<Expr> first = knownRun(indices);
        first && provablyLessOrEqual(0, *first) && provablyLessOrEqual(*first + count, size)) {
      write.update.offsets[write.axis] = *first;
      return write;
    }
    // If the check fails, the state is guarded, and so it does not matter where the rest would go.
    auto check = sourceOfElements(indices).getDefiningOp<CheckIndexOp>();
    write.indices = indices;
    write.isScattered =
        count != 1 && !(check && check.getSize() == size && isRun(check.getInput()));
    if (write.isScattered && !provablyLessOrEqual(count, size))
      return std::nullopt;
    return write;
  }

  /// The first of these indices, if it is known at compile time and each other is one more.
  std::optional<Expr> knownRun(Value indices) {
    if (!formulas) { // In order, so that no formula recurses far.
      formulas.emplace();
      for (Operation &op : body)
        for (Value result : op.getResults())
          if (typeOf(result).getDtype() == DType::I64)
            formulas->of(result);
    }
    ShapeRef sizes = typeOf(indices).getSizes();
    std::optional<Expr> formula = formulas->of(indices);
    std::optional<Progression> run = formula ? asProgression(*formula, sizes) : std::nullopt;
    if (!run)
      return std::nullopt;
    for (auto [size, step, stride] : llvm::zip_equal(sizes, run->steps, contiguousStrides(sizes)))
      if (size != 1 && step != stride)
        return std::nullopt;
    return run->start;
  }

  bool isRun(Value indices) {
    indices = sourceOfElements(indices);
    auto isUniform = [](Value x) {
      return constantOf(x) || typeOf(baseOfViews(x)).getNumElements() == 1;
    };
    auto sum = indices.getDefiningOp<AddOp>();
    return knownRun(indices) || (sum && ((isUniform(sum.getLhs()) && isRun(sum.getRhs())) ||
                                         (isUniform(sum.getRhs()) && isRun(sum.getLhs()))));
  }

  /// If all parts but this one are slices of one tensor, each where it was.
  static std::optional<Write> ofConcat(ConcatOp op, size_t changed) {
    int64_t axis = op.getAxis();
    Value base;
    Expr start = 0, offset;
    for (auto [index, part] : llvm::enumerate(op.getInputs())) {
      if (index == changed) {
        offset = start;
      } else {
        Value whole = slicedAt(part, axis, start);
        if (!whole || whole.getType() != op.getType() || (base && base != whole))
          return std::nullopt;
        base = whole;
      }
      start = start + typeOf(part).getSizes()[axis];
    }
    if (!base)
      return std::nullopt;
    Value update = op.getInputs()[changed];
    Write write = wholeOf(op, base, update, axis, typeOf(update).getSizes()[axis]);
    write.update.offsets[axis] = offset;
    return write;
  }

  /// A write through a view replaces the view with itself, changed by another write.
  Write narrowed(Write outer) {
    const Part view = outer.update;
    std::optional<Write> inner = of(sourceOfElements(view.value));
    if (!inner)
      return outer;
    Value before = sourceOfElements(inner->base);
    Value whole = slicedAt(before, outer.axis, view.offsets[outer.axis]);
    auto axes = matchAxes(typeOf(inner->base).getSizes(), view.sizes);
    if (!whole || whole.getType() != outer.base.getType() ||
        sourceOfElements(whole) != sourceOfElements(outer.base) || !axes ||
        (inner->indices && (*axes)[inner->axis] < 0))
      return outer;
    auto inOuter = [&](const Part &part) {
      Part placed{part.value, view.offsets, view.sizes};
      for (auto [axis, offset, size] : llvm::zip_equal(*axes, part.offsets, part.sizes)) {
        if (axis < 0)
          continue;
        placed.offsets[axis] = placed.offsets[axis] + offset;
        placed.sizes[axis] = size;
      }
      return placed;
    };
    auto results = llvm::map_to_vector<2>(inner->results, inOuter);
    results.append(outer.results);
    return {outer.base,         inOuter(inner->update),
            inner->indices,     inner->indices ? (*axes)[inner->axis] : outer.axis,
            std::move(results), inner->isScattered};
  }

  Block &body;
  std::optional<Formulas> formulas;
};

/// The device may compute the place along one axis, but not the sizes.
bool hasOneStart(const Write &write) {
  return llvm::none_of(write.update.sizes, ops::dependsOnData) &&
         llvm::count_if(write.update.offsets, ops::dependsOnData) + (write.indices ? 1 : 0) <= 1;
}

/// Of equal indices the last wins, so the others become -1.
Tensor withoutRepeatedIndices(Tensor indices, const Expr &limit) {
  auto [sorted, order] = sortIndices(indices, limit);
  Tensor next = pad(sorted, 0, -1, 1, /*value=*/-1);
  return place(convert(select(equal(sorted, next), -1, sorted), DType::I64), order);
}

/// Returns what stands for the write's result.
Value rewrite(const Write &write, Value before) {
  Operation *innermost = write.results.front().value.getDefiningOp();
  prim::Builder b(innermost->getLoc(), innermost);
  Tensor start;
  if (write.indices) {
    Tensor indices = b.use(write.indices);
    indices = reshape(indices, indices.numElements());
    const Expr &limit = write.results.front().sizes[write.axis];
    // A scatter clamps its indices.
    start = minimum(maximum(write.isScattered ? indices : reshape(slice(indices, 0, 0, 1), {}), 0),
                    b.size(limit - 1, DType::I64));
    if (write.isScattered)
      start = withoutRepeatedIndices(start, limit);
  }
  Shape fixed = write.update.offsets;
  int64_t moving = write.axis;
  if (auto *offset = llvm::find_if(fixed, ops::dependsOnData); offset != fixed.end()) {
    moving = offset - fixed.begin();
    start = b.size(std::exchange(*offset, 0), DType::I64);
  }
  // Fusion drops this copy, unless the update reads elements of the base that others overwrite.
  Tensor update = materialize(reshape(b.use(write.update.value), write.update.sizes));
  Tensor after = updateSlice(reshape(b.use(before), typeOf(write.base).getSizes()), update, fixed,
                             start, moving);
  for (auto [value, offsets, sizes] : write.results) {
    Tensor part = after;
    for (int64_t axis : llvm::seq(after.rank()))
      part = slice(part, axis, offsets[axis], sizes[axis]);
    value.replaceAllUsesWith(reshape(part, typeOf(value).getSizes()).value());
  }
  return after.value();
}

void updateSlices(func::FuncOp function) {
  WriteFinder finder(function.front());
  for (auto [result, argument] : updatesOf(function)) {
    SmallVector<Write, 1> writes;
    int64_t bytes = -bytesOfAnotherWrite;
    Value value = sourceOfElements(result->get());
    while (std::optional<Write> write = finder.of(value)) {
      bytes += typeOf(write->update.value).getNumBytes().hint() + bytesOfAnotherWrite;
      value = sourceOfElements(write->base);
      writes.push_back(std::move(*write));
    }
    if (writes.empty() || !llvm::all_of(writes, hasOneStart) || value != argument ||
        2 * bytes > typeOf(value).getNumBytes().hint())
      continue;
    for (const Write &write : llvm::reverse(writes))
      value = rewrite(write, value);
    prim::Builder b(value.getLoc(), result->getOwner());
    result->set(reshape(b.use(value), typeOf(argument).getSizes()).value());
  }
  eraseDeadOps(function.front());
}

} // namespace

struct UpdateSlices : impl::UpdateSlicesPassBase<UpdateSlices> {
  void run(ModuleOp program) override {
    if (hasReached(program, Stage::Decomposed))
      return;
    for (func::FuncOp function : entriesOfKind(program, EntryKind::Forward)) {
      requirePrimitives(function);
      if (!isJoint(function))
        updateSlices(function);
    }
  }
};

} // namespace tcc
