// NumPy's ways to stack, turn and combine tensors.
#include "Axes.h"
#include "Factories.h"
#include "Families.h"

namespace tcc::ops {
namespace {

/// `arrange` of each tensor, in their common type.
Tensors promoted(const Tensors &tensors, llvm::function_ref<Tensor(Tensor)> arrange) {
  require(!tensors.empty(), "there are no tensors to join");
  DType common = tensors.front().dtype();
  for (Tensor x : tensors)
    common = promoteTypes(common, x.dtype());
  return llvm::map_to_vector<4>(tensors, [&](Tensor x) { return arrange(convert(x, common)); });
}

Tensor asMatrix(Tensor x) { return withRank(x, 2); }
Tensor asVolume(Tensor x) { return x.rank() < 3 ? unsqueeze(asMatrix(x), 2) : x; }
Tensor asColumns(Tensor x) { return x.rank() < 2 ? reshape(x, {x.numElements(), 1}) : x; }

Tensor blockDiagonal(OpContext &ctx, const Tensors &tensors) {
  if (tensors.empty())
    return ctx.builder().constant(0, ctx.defaultFloat(), {1, 0});
  Tensors blocks = promoted(tensors, asMatrix);
  Expr before = 0, after = 0;
  for (Tensor block : blocks) {
    requireRank("each block", block, 2);
    after = after + block.size(1);
  }
  for (Tensor &block : blocks) {
    Expr width = block.size(1);
    after = after - width;
    block = pad(block, 1, before, after);
    before = before + width;
  }
  return concat(blocks, 0);
}

Tensors meshGrid(const Tensors &tensors, llvm::StringRef indexing) {
  require(indexing == "ij" || indexing == "xy", "indexing must be 'ij' or 'xy', not '",
          indexing.str(), "'");
  int64_t rank = std::ssize(tensors);
  Ints axes = axisRange(0, rank);
  if (indexing == "xy" && rank > 1)
    std::swap(axes[0], axes[1]);
  Shape sizes;
  for (int64_t axis : axes) {
    require(tensors[axis].rank() <= 1, "each tensor must have rank 0 or 1");
    sizes.push_back(tensors[axis].numElements());
  }
  Tensors grids;
  for (auto [x, axis] : llvm::zip_equal(tensors, axes))
    grids.push_back(broadcast(alongAxis(x, axis, rank), sizes));
  return grids;
}

Tensor cartesianProduct(OpContext &ctx, const Tensors &tensors) {
  if (tensors.size() == 1)
    return tensors.front();
  ctx.returnsCopy();
  auto column = [](Tensor grid) { return asColumns(flatten(grid)); };
  return concat(promoted(meshGrid(tensors, "ij"), column), 1);
}

template <int64_t Axis> Tensor flipAxis(Tensor x) {
  requireRankAtLeast("the input", x, Axis + 1);
  return reverse(x, Axis);
}

Tensor rotate(Tensor x, int64_t quarters, const Ints &dims) {
  require(dims.size() == 2, "expected two dimensions to rotate in");
  requireRankAtLeast("the input", x, 2);
  Ints axes = wrapAxes(dims, x.rank());
  for (int64_t turn = 0; turn < (quarters & 3); ++turn)
    x = swapAxes(reverse(x, axes[1]), axes[0], axes[1]);
  return x;
}

/// Moves the first element of each axis to its middle, or back.
template <bool Back> Tensor shiftCentre(Tensor x, const std::optional<Ints> &dims) {
  if (x.rank() == 0)
    return x;
  for (int64_t dim : dims.value_or(axisRange(0, x.rank()))) {
    int64_t axis = wrapAxis(dim, x.rank());
    Expr size = x.size(axis), cut = Back ? floorDiv(size, 2) : ceilDiv(size, 2);
    x = prim::concat({slice(x, axis, cut, size - cut), slice(x, axis, 0, cut)}, axis);
  }
  return x;
}

Tensor sumToSize(OpContext &ctx, Tensor self, const Shape &sizes) {
  require(llvm::equal(prim::broadcastShapes(sizes, self.sizes()), self.sizes()), toString(sizes),
          " does not broadcast to ", toString(self.sizes()));
  if (llvm::equal(sizes, self.sizes()))
    return self;
  ctx.returnsCopy();
  int64_t added = self.rank() - std::ssize(sizes);
  Ints axes = axisRange(0, self.rank());
  llvm::erase_if(axes, [&](int64_t axis) { return axis >= added && sizes[axis - added] != 1; });
  return reshape(sum(isFloat(self.dtype()) ? self : convert(self, DType::I64), axes), sizes);
}

/// Pads each tensor to `count` equal chunks along `dim`, and joins their chunks of each number.
Tensor joinChunks(const Tensors &tensors, int64_t dim, int64_t count) {
  require(count > 0, "the number of chunks must be positive");
  auto chunks = [&](Tensor x) {
    requireRankAtLeast("each tensor", x, 1);
    int64_t axis = wrapAxis(dim, x.rank());
    Expr each = ceilDiv(x.size(axis), count);
    Shape chunked{count, each * product(x.sizes().drop_front(axis + 1))};
    return reshape(pad(x, axis, 0, each * count - x.size(axis)),
                   join({x.sizes().take_front(axis), chunked}));
  };
  Tensors parts = promoted(tensors, chunks);
  return concat(parts, parts.front().rank() - 1);
}

Tensor padSequences(OpContext &ctx, const Tensors &sequences, bool batchFirst, double filler,
                    llvm::StringRef side) {
  require(!sequences.empty(), "there are no sequences");
  Expr longest = 0;
  for (Tensor x : sequences) {
    requireRankAtLeast("each sequence", x, 1);
    longest = max(longest, x.size(0));
  }
  int64_t axis = batchFirst ? 0 : 1;
  Tensors rows;
  for (Tensor x : sequences) {
    Expr missing = longest - x.size(0), before = side == "left" ? missing : 0;
    x = pad(ctx.cast(x, sequences.front().dtype()), 0, before, missing - before, filler);
    rows.push_back(unsqueeze(x, axis));
  }
  return concat(rows, axis);
}

void addEachOfList(OpTable &ops, llvm::StringRef name, Tensor (*view)(Tensor)) {
  addEach(ops, {name}, ".Sequence(Tensor(a)[] tensors) -> Tensor(a)[]",
          [=](const Tensors &tensors) { return llvm::map_to_vector<4>(tensors, view); });
}

} // namespace

void addArrangements(OpTable &ops) {
  ops.add("aten::atleast_3d(Tensor(a) self) -> Tensor(a)", asVolume);
  addEachOfList(ops, "atleast_1d", [](Tensor x) { return withRank(x, 1); });
  addEachOfList(ops, "atleast_2d", asMatrix);
  addEachOfList(ops, "atleast_3d", asVolume);
  ops.add("aten::row_stack(Tensor[] tensors) -> Tensor",
          [](const Tensors &tensors) { return concat(promoted(tensors, asMatrix), 0); });
  ops.add("aten::column_stack(Tensor[] tensors) -> Tensor",
          [](const Tensors &tensors) { return concat(promoted(tensors, asColumns), 1); });
  ops.add("aten::dstack(Tensor[] tensors) -> Tensor",
          [](const Tensors &tensors) { return concat(promoted(tensors, asVolume), 2); });
  ops.add("aten::block_diag(Tensor[] tensors) -> Tensor", blockDiagonal);
  ops.add("aten::_chunk_cat(Tensor[] tensors, int dim, int num_chunks) -> Tensor", joinChunks);
  ops.add("aten::pad_sequence(Tensor[] sequences, bool batch_first=False, float padding_value=0., "
          "str padding_side=\"right\") -> Tensor",
          padSequences);

  ops.add("aten::meshgrid(Tensor(a)[] tensors) -> Tensor(a)[]",
          [](const Tensors &tensors) { return meshGrid(tensors, "ij"); });
  ops.add("aten::meshgrid.indexing(Tensor(a)[] tensors, *, str indexing) -> Tensor(a)[]", meshGrid);
  ops.add("aten::cartesian_prod(Tensor(a)[] tensors) -> Tensor", cartesianProduct);

  ops.add("aten::flipud(Tensor self) -> Tensor", flipAxis<0>);
  ops.add("aten::fliplr(Tensor self) -> Tensor", flipAxis<1>);
  ops.add("aten::rot90(Tensor self, int k=1, int[] dims=[0, 1]) -> Tensor", rotate);
  ops.add("aten::fft_fftshift(Tensor self, int[1]? dim=None) -> Tensor", shiftCentre<false>);
  ops.add("aten::fft_ifftshift(Tensor self, int[1]? dim=None) -> Tensor", shiftCentre<true>);
  ops.add("aten::sum_to_size(Tensor(a) self, SymInt[] size) -> Tensor(a)", sumToSize);
}

} // namespace tcc::ops
