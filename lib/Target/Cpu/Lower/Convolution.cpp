// A convolution, or one of its gradients, as a contraction that reads the images in place.
//
// | yields | rows            | columns         | summed                   |
// |--------|-----------------|-----------------|--------------------------|
// | output | output pixels   | output channels | taps, and input channels |
// | input  | input pixels    | input channels  | taps, and output channels|
// | weight | output channels | input channels  | output pixels            |
#include "prim/Convolution.h"

#include "Contraction.h"
#include "Lowerings.h"
#include "tcc/Analysis/CallLowering.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc::cpu {
namespace {

/// An operand or the result, with its channels in dimension 1.
struct Operand {
  Shape sizes;
  StridedLayout layout;

  ShapeRef space() const { return ShapeRef(sizes).drop_front(2); }

  Expr at(const Expr &outer, const Expr &channel, ShapeRef place) const {
    Index index = {outer, channel};
    llvm::append_range(index, place);
    return positionIn(layout, index);
  }

  /// The position, and the guards that keep the place within the image.
  Shape guardedAt(const Expr &outer, const Expr &channel, ShapeRef place,
                  ArrayRef<bool> mayLeave) const {
    Shape map = {at(outer, channel, place)};
    for (auto [coordinate, size, isChecked] : llvm::zip_equal(place, space(), mayLeave))
      if (isChecked)
        map.append({coordinate, size - 1 - coordinate});
    return map;
  }
};

/// Sizes may be 0, and are then never divided by at run time.
Index split(const Expr &position, ShapeRef sizes) {
  return delinearize(position, llvm::map_to_vector<4>(
                                   sizes, [](const Expr &size) { return size == 0 ? 1 : size; }));
}

Shape prepend(const Expr &first, ShapeRef rest) {
  Shape all = {first};
  llvm::append_range(all, rest);
  return all;
}

class ConvolutionWriter {
public:
  ConvolutionWriter(ConvolutionOp op, fusion::CallBuilder &b)
      : op(op), b(b), strides(op.getStrides()), padding(op.getPadding()),
        dilations(op.getDilations()), rank(std::ssize(strides)) {
    StridedLayout dense{op.getResult(), 0, contiguousStrides(op.getType().getSizes())};
    std::array layouts =
        byRole(op.getYields(), layoutOf(op.getFirst()), layoutOf(op.getSecond()), dense);
    SmallVector<int64_t> order =
        invertPermutationVector(storageOrder(rank + 2, op.getChannelsLast()));
    for (auto [own, sizes, layout] :
         llvm::zip_equal(std::array{&input, &weight, &output}, sizesByRole(op), layouts)) {
      layout.strides = applyPermutation(ShapeRef(layout.strides), order);
      *own = {sizes, layout};
    }
    images = input.sizes[0];
    inputsOfGroup = weight.sizes[1];
    groups = max(floorDiv(input.sizes[1], max(inputsOfGroup, 1)), 1);
    outputsOfGroup = floorDiv(weight.sizes[0], groups);
    isPadded = llvm::map_to_vector(padding, [](int64_t amount) { return amount > 0; });
  }

  void write() {
    bool isDepthwise = hasNarrowGroups();
    if (isDepthwise)
      describeDepthwise();
    else if (op.getYields() == ConvolutionRole::Weight)
      describeWeight();
    else if (op.getYields() == ConvolutionRole::Output)
      describeOutput();
    else
      describeInput();
    if (!isDepthwise && suitsWinograd())
      return writeWinograd();
    if (!isDepthwise && !c.sizes[3].isConstant())
      sumTapsAsTerms();
    c.write(op, b);
  }

private:
  Index inputPlace(ShapeRef place, ShapeRef tap) const {
    return llvm::map_to_vector<4>(llvm::seq(rank), [&](int64_t d) {
      return place[d] * strides[d] + tap[d] * dilations[d] - padding[d];
    });
  }

  /// The first output along a dimension that this tap gives a real input to, and how many it does.
  std::pair<Expr, Expr> reachOf(int64_t d, const Expr &tap) const {
    Expr shift = padding[d] - tap * dilations[d];
    Expr first = max(ceilDiv(shift, strides[d]), 0);
    Expr end = min(floorDiv(input.space()[d] - 1 + shift, strides[d]) + 1, output.space()[d]);
    return {first, max(end - first, 0)};
  }

  /// The share of the products that no padding takes part in.
  double realShare() const {
    double share = 1;
    for (int64_t d : llvm::seq(rank)) {
      int64_t real = 0, taps = weight.space()[d].hint();
      for (int64_t tap : llvm::seq(taps))
        real += reachOf(d, tap).second.hint();
      share *= static_cast<double>(real) /
               static_cast<double>(std::max<int64_t>(taps * output.space()[d].hint(), 1));
    }
    return share;
  }

  bool isMuchPadding() const { return realShare() < 0.88; }
  /// The rows of a tile are then one pixel of several images, and skip the same taps.
  bool putsImagesInner() const { return images.hint() >= 4 && isMuchPadding(); }

  /// The image and the place of a row.
  std::pair<Expr, Index> pixelOfRow(ShapeRef space) const {
    Shape sizes(space);
    bool isInner = putsImagesInner();
    sizes.insert(isInner ? sizes.end() : sizes.begin(), images);
    Index index = split(c.row, sizes);
    if (isInner)
      return {index.back(), Index(ShapeRef(index).drop_back())};
    return {index.front(), Index(ShapeRef(index).drop_front())};
  }

  /// Whether to take a row of the window, with all its channels, as one run of elements.
  bool joinsRows() const {
    constexpr int64_t fewChannels = 15;
    return groups == 1 && padding.back() == 0 && dilations.back() == 1 &&
           inputsOfGroup.range().max <= fewChannels;
  }

  /// The tap and the input channel, from a number of taps or rows of them, and a place within that.
  std::pair<Index, Expr> tapAndChannel(const Expr &outer, const Expr &inner) const {
    if (!joinsRows())
      return {split(outer, weight.space()), inner};
    Index tap = split(outer, weight.space().drop_back());
    Index within = split(inner, {weight.space().back(), inputsOfGroup});
    tap.push_back(within[0]);
    return {tap, within[1]};
  }
  Expr numRuns() const { return product(weight.space().drop_back(joinsRows() ? 1 : 0)); }
  Expr runLength() const { return inputsOfGroup * (joinsRows() ? weight.space().back() : 1); }

  void describeOutput() {
    c.lhs = input.layout.base;
    c.rhs = weight.layout.base;
    c.sizes = {groups, images * product(output.space()), outputsOfGroup, numRuns(), runLength()};
    auto [image, place] = pixelOfRow(output.space());
    auto [tap, channel] = tapAndChannel(c.tap, c.term);
    Expr group = groups == 1 ? 0 : c.batch, own = group * outputsOfGroup + c.column;
    c.lhsMap =
        input.guardedAt(image, group * inputsOfGroup + channel, inputPlace(place, tap), isPadded);
    c.rhsMap = {weight.at(own, channel, tap)};
    c.resultMap = {output.at(image, own, place)};
  }

  /// With a stride, each remainder of an input's place meets other taps, and is a batch of its own.
  void describeInput() {
    Shape phases, coarse, taps;
    for (int64_t d : llvm::seq(rank)) {
      phases.push_back(strides[d]);
      coarse.push_back(ceilDiv(input.space()[d], strides[d]));
      taps.push_back(ceilDiv(weight.space()[d], dilations[d] == 1 ? strides[d] : 1));
    }
    c.lhs = output.layout.base;
    c.rhs = weight.layout.base;
    c.sizes = {groups * product(phases), images * product(coarse), inputsOfGroup, product(taps),
               outputsOfGroup};
    Index batch = split(c.sizes[0] == 1 ? 0 : c.batch, prepend(groups, phases)),
          tap = split(c.tap, taps), source;
    auto [image, place] = pixelOfRow(coarse);
    Shape ofTap, ofSource, ofPlace;
    for (int64_t d : llvm::seq(rank)) {
      Expr shifted = batch[d + 1] + padding[d];
      if (dilations[d] == 1) {
        source.push_back(place[d] + floorDiv(shifted, strides[d]) - tap[d]);
        tap[d] = mod(shifted, strides[d]) + strides[d] * tap[d];
        if (mod(weight.space()[d], strides[d]) != 0)
          ofTap.push_back(weight.space()[d] - 1 - tap[d]);
      } else {
        source.push_back(place[d] + floorDiv(shifted - tap[d] * dilations[d], strides[d]));
        ofSource.push_back(-mod(shifted - tap[d] * dilations[d], strides[d]));
      }
      place[d] = place[d] * strides[d] + batch[d + 1];
      if (mod(input.space()[d], strides[d]) != 0)
        ofPlace.push_back(input.space()[d] - 1 - place[d]);
    }
    auto mayLeave = llvm::map_to_vector(
        llvm::seq(rank), [&](int64_t d) { return weight.space()[d] != 1 || padding[d] > 0; });
    Expr channel = batch[0] * outputsOfGroup + c.term;
    c.lhsMap = output.guardedAt(image, channel, source, mayLeave);
    c.lhsMap.append(ofTap);
    c.lhsMap.append(ofSource);
    c.rhsMap = prepend(weight.at(channel, c.column, tap), ofTap);
    c.resultMap = prepend(input.at(image, batch[0] * inputsOfGroup + c.column, place), ofPlace);
  }

  void describeWeight() {
    // Each tap either sums only its real pixels, or joins the others' columns to share their work.
    bool skipsPadding = isMuchPadding() && !joinsRows();
    bool joinsTaps = !skipsPadding && runLength() != 0 && mod(runLength(), 32) == 0;
    // A short run would leave most of a tile's columns idle, so the two kinds of channel change
    // places.
    bool isTurned = joinsRows() && !joinsTaps && outputsOfGroup.hint() > runLength().hint();
    const Expr &ofInput = isTurned ? c.row : c.column, &ofOutput = isTurned ? c.column : c.row;
    c.lhs = output.layout.base;
    c.rhs = input.layout.base;
    c.repeatsRhs = !isTurned;
    Expr batches = joinsTaps ? 1 : numRuns();
    c.sizes = {groups * batches, outputsOfGroup, runLength() * (joinsTaps ? numRuns() : 1), 1,
               images * product(output.space())};
    Index batch = split(c.sizes[0] == 1 ? 0 : c.batch, {groups, batches});
    Index column = joinsTaps ? split(ofInput, {numRuns(), runLength()}) : Index{batch[1], ofInput};
    auto [tap, channel] = tapAndChannel(column[0], column[1]);
    Shape firsts(rank, 0), counts(output.space());
    for (int64_t d = 0; skipsPadding && d < rank; ++d)
      std::tie(firsts[d], counts[d]) = reachOf(d, tap[d]);
    c.depth = images * product(counts);
    Index pixel = split(c.term, prepend(images, counts)), place;
    for (int64_t d : llvm::seq(rank))
      place.push_back(firsts[d] + pixel[d + 1]);
    Expr own = batch[0] * outputsOfGroup + ofOutput;
    c.lhsMap = {output.at(pixel[0], own, place)};
    c.rhsMap = input.guardedAt(pixel[0], batch[0] * inputsOfGroup + channel, inputPlace(place, tap),
                               skipsPadding ? SmallVector<bool>(rank, false) : isPadded);
    c.resultMap = {weight.at(own, channel, tap)};
    if (isTurned) {
      std::swap(c.lhs, c.rhs);
      std::swap(c.lhsMap, c.rhsMap);
      std::swap(c.sizes[1], c.sizes[2]);
    }
  }

  /// Whether a vector holds the channels of whole groups, which would each leave a tile's lanes
  /// idle.
  bool hasNarrowGroups() const {
    constexpr int64_t lanes = 8;
    bool ofInput = op.getYields() == ConvolutionRole::Input;
    const Expr &kept = ofInput ? inputsOfGroup : outputsOfGroup,
               &other = ofInput ? outputsOfGroup : inputsOfGroup;
    return groups != 1 && product(weight.space()).isConstant() && kept.isConstant() &&
           other.isConstant() && kept != 0 && lanes % kept.hint() == 0 && other.hint() <= lanes;
  }

  /// The columns are the channels of all groups. The rows and the terms run along the last
  /// dimension of the pixels and of the window, and the batches and the taps along the others.
  void describeDepthwise() {
    c.isDepthwise = true;
    bool ofWeight = op.getYields() == ConvolutionRole::Weight,
         ofInput = op.getYields() == ConvolutionRole::Input;
    // The window includes the channels of a group that meet one column, if there are several.
    const Expr &ofColumns = ofInput ? inputsOfGroup : outputsOfGroup,
               &members = ofInput ? outputsOfGroup : inputsOfGroup;
    Shape pixels = prepend(images, ofInput ? input.space() : output.space()),
          window(weight.space());
    if (members != 1)
      window.push_back(members);
    ShapeRef kept = ofWeight ? window : pixels, summed = ofWeight ? pixels : window;
    c.sizes = {product(kept.drop_back()), kept.back(), groups * ofColumns,
               product(summed.drop_back()), summed.back()};
    Index pixel = split(c.batch, kept.drop_back()), tap = split(c.tap, summed.drop_back());
    pixel.push_back(c.row);
    tap.push_back(c.term);
    if (ofWeight)
      std::swap(pixel, tap);
    Expr member = members == 1 ? 0 : tap.pop_back_val(),
         channel = floorDiv(c.column, ofColumns) * members + member;
    const Expr &image = pixel.front();
    ShapeRef place = ShapeRef(pixel).drop_front();
    c.lhs = (ofInput ? output : input).layout.base;
    c.rhs = (ofWeight ? output : weight).layout.base;
    c.repeatsRhs = ofWeight;
    if (!ofInput) {
      Expr inOutput = output.at(image, c.column, place),
           inWeight = weight.at(c.column, member, tap);
      c.lhsMap = input.guardedAt(image, channel, inputPlace(place, tap), isPadded);
      c.rhsMap = {ofWeight ? inOutput : inWeight};
      c.resultMap = {ofWeight ? inWeight : inOutput};
      return;
    }
    Index source;
    Shape isExact;
    for (int64_t d : llvm::seq(rank)) {
      Expr shifted = place[d] + padding[d] - tap[d] * dilations[d];
      source.push_back(floorDiv(shifted, strides[d]));
      isExact.push_back(-mod(shifted, strides[d]));
    }
    c.lhsMap = output.guardedAt(image, channel, source, SmallVector<bool>(rank, true));
    c.lhsMap.append(isExact);
    c.rhsMap = {weight.at(channel, mod(c.column, ofColumns), tap)};
    c.resultMap = {input.at(image, c.column, place)};
  }

  /// For a window whose size is known only at run time.
  void sumTapsAsTerms() {
    Index index = split(c.term, ShapeRef(c.sizes).take_back(2));
    for (Expr &map : llvm::concat<Expr>(c.lhsMap, c.rhsMap))
      map = map.substitute([&](const Atom &symbol) -> std::optional<Expr> {
        if (symbol.name == kernel::tapVariable)
          return index[0];
        return symbol.name == kernel::termVariable ? std::optional(index[1]) : std::nullopt;
      });
    c.sizes[4] = c.sizes[3] * c.sizes[4];
    c.sizes[3] = 1;
  }

  const Operand &source() const {
    return op.getYields() == ConvolutionRole::Input ? output : input;
  }
  const Operand &result() const {
    return op.getYields() == ConvolutionRole::Input ? input : output;
  }

  bool suitsWinograd() const {
    constexpr int64_t fewestChannels = 16, mostChannels = 1024;
    auto areOnes = [](ArrayRef<int64_t> list) { return llvm::count(list, 1) == std::ssize(list); };
    auto suits = [](const Expr &channels) {
      return channels.isConstant() && channels.hint() >= fewestChannels &&
             channels.hint() <= mostChannels;
    };
    if (!kernel::winogradAttribute.isOn(op->getParentOfType<ModuleOp>()) ||
        op.getYields() == ConvolutionRole::Weight || !op.getChannelsLast() ||
        op.getType().getDtype() == DType::F64 || groups != 1 || weight.space() != ShapeRef{3, 3} ||
        !areOnes(strides) || !areOnes(dilations) || !suits(inputsOfGroup) || !suits(outputsOfGroup))
      return false;
    // In cycles for each pair of channels. A cycle has 16 multiply-adds.
    auto hint = [](const Expr &size) { return static_cast<double>(size.hint()); };
    ShapeRef space = result().space();
    bool isFixed = isFixedWeight(c.rhs);
    double direct =
        9.0 / 16 * hint(images * product(space)) * (putsImagesInner() ? realShare() : 1) +
        (isFixed ? 0 : 13);
    double transforms = 5 / hint(result().sizes[1]) + 6 / hint(source().sizes[1]);
    double winograd =
        hint(images * ceilDiv(space[0], 2) * ceilDiv(space[1], 2)) * (1.05 + transforms) +
        (isFixed ? 4 : 40);
    return winograd < direct;
  }

  void writeWinograd() {
    // The input's gradient is a convolution with the window turned round.
    if (op.getYields() == ConvolutionRole::Input)
      c.rhsMap = {c.rhsMap.front().substitute(kernel::tapVariable, 8 - c.tap)};
    auto channelsLast = [](const Operand &x) {
      return Shape{x.sizes[0], x.sizes[2], x.sizes[3], x.sizes[1]};
    };
    c.writeWinograd(op, b, channelsLast(source()), channelsLast(result()));
  }

  mutable ConvolutionOp op;
  fusion::CallBuilder &b;
  ArrayRef<int64_t> strides, padding, dilations;
  int64_t rank;
  Operand input, weight, output;
  Expr images, groups, inputsOfGroup, outputsOfGroup;
  SmallVector<bool> isPadded;
  Contraction c;
};

class ConvolutionLowering : public OwnLowering {
public:
  /// A weight is read in PyTorch's order, as it is packed.
  OperandLayout operandLayout(Operation *call, unsigned operand) const override {
    ConvolutionRole yields = cast<ConvolutionOp>(call).getYields();
    bool isWeight =
        yields != ConvolutionRole::Weight && operand == (yields == ConvolutionRole::Input ? 0 : 1);
    return isWeight ? OperandLayout::Strided : OperandLayout::Dense;
  }

  const char *whyUnfused() const override { return "a convolution works in tiles of its own"; }

  void lower(Operation *call, fusion::CallBuilder &b) const override {
    ConvolutionWriter(cast<ConvolutionOp>(call), b).write();
  }
};

} // namespace

const OwnLowering &convolutionLowering() {
  static const ConvolutionLowering lowering;
  return lowering;
}

} // namespace tcc::cpu
