#include "LossParts.h"

#include "prim/Attributes.h"
#include "prim/CustomVjp.h"
#include "prim/Locations.h"
#include "tcc/Autodiff/Sweep.h"
#include "tcc/Ops/DeviceValues.h"

#include <map>

using namespace mlir;
using namespace tcc::prim;

namespace tcc::train {
namespace {

/// A size or a constant that may be the number of samples.
struct Candidate {
  enum Spelling : uint8_t { Mean, MeanOfOtherAxis, Division, Multiplication, BeforeTheSum };
  Expr size;
  Spelling spelling;
  Location location;
};

/// What lies between the loss and a value.
struct Path {
  SmallVector<Denominator, 1> counts;
  SmallVector<Candidate, 2> candidates;
  /// Of the sum over samples, once that is passed: the elements that it adds up.
  std::optional<Expr> summed;
  /// A factor combines the samples in some other way.
  bool isCoupled = false;
  bool hasLearnedFactor = false;
};

/// Those below 0 stand apart from the parts that have a place in the list.
enum PartNumber : int8_t { Regularizer = -1, Coupled = -2 };
/// A value as a sum, by the part of the loss that each term goes to.
using Terms = std::map<int, Tensor>;

Terms operator+(Terms a, const Terms &b) {
  for (auto [part, term] : b)
    a[part] = a[part] ? a[part] + term : term;
  return a;
}

Terms mapped(Terms terms, function_ref<Tensor(Tensor)> function) {
  for (auto &[part, term] : terms)
    term = function(term);
  return terms;
}

/// Whether `op` is the division inside a mean(), and not one that the model writes out.
bool finishesMean(DivOp op) {
  auto total = op.getLhs().getDefiningOp<ReduceOp>();
  Expr count = 1;
  for (int64_t axis : total ? total.getAxes() : ArrayRef<int64_t>())
    count = count * total.getInput().getType().getSizes()[axis];
  return op.getType().getRank() > 0 && sizeIn(op.getRhs()) == count;
}

Expr elementsUnder(Value value) {
  while (isa_and_nonnull<ConvertOp, ReshapeOp, ReduceOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return typeOf(value).getNumElements();
}

/// The value that `value` passes on with another gradient, or null.
Value valueBehind(Value value) {
  if (auto redirected = value.getDefiningOp<RedirectOp>()) {
    auto detached = redirected.getInput().getDefiningOp<DetachOp>();
    return detached ? detached.getInput() : redirected.getInput();
  }
  Value shown = forwardValueOf(value);
  return shown && shown.getParentBlock() == value.getParentBlock() ? shown : Value();
}

class Splitter {
public:
  Splitter(prim::Builder &b, func::FuncOp function, bool mayGuess)
      : b(b), body(function.front()), origins(findOrigins(function)),
        active(findActiveValues(function)), mayGuess(mayGuess) {}

  LossParts run(Value loss) {
    Terms terms = split(loss, {});
    if (terms.empty() || (terms.size() == 1 && terms.contains(Regularizer)))
      terms = {{Coupled, b.use(loss)}};
    if (auto coupled = terms.extract(Coupled)) {
      auto *mean = llvm::find_if(parts.ofSamples, [](LossPart &p) { return !!p.denominator; });
      int number = mean == parts.ofSamples.end() ? numberOf(Denominator{.location = loss.getLoc()})
                                                 : static_cast<int>(mean - parts.ofSamples.begin());
      terms = terms + Terms{{number, coupled.mapped()}};
    }
    for (auto [number, term] : terms)
      (number == Regularizer ? parts.regularizer : parts.ofSamples[number].value) = term;
    llvm::erase_if(parts.ofSamples, [](const LossPart &part) { return !part.value; });
    return parts;
  }

private:
  bool isOfSamples(Value value) const { return origins.lookup(value).dependsOnSamples(); }

  Terms split(Value value, Path path) {
    if (!active.contains(value) && !path.hasLearnedFactor)
      return {};
    Operation *op = value.getDefiningOp();
    if (origins.lookup(value).kind != Origin::Pooled || !isFloat(typeOf(value).getDtype()))
      return term(value, b.use(value), path);
    b.setLoc(op->getLoc());
    if (sumsSamples(op, origins))
      return sumOverSamples(op, std::move(path));
    auto negated = [&](Value x) { return mapped(split(x, path), [](Tensor t) { return -t; }); };
    if (isa<AddOp, SubOp>(op)) {
      Terms left = split(op->getOperand(0), path);
      return left + (isa<AddOp>(op) ? split(op->getOperand(1), path) : negated(op->getOperand(1)));
    }
    if (auto fused = dyn_cast<FmaOp>(op)) {
      Terms addend = split(fused.getAddend(), path);
      return addend + product(op, path);
    }
    if (isa<MulOp>(op))
      return product(op, std::move(path));
    if (auto quotient = dyn_cast<DivOp>(op); quotient && isOfSamples(quotient.getLhs())) {
      Tensor divisor = noteDivisor(quotient, path);
      return mapped(split(quotient.getLhs(), path), [&](Tensor t) { return t / divisor; });
    }
    if (Value shown = valueBehind(value))
      return withGivenGradient(value, shown, std::move(path));
    if (isa<ConcatOp>(op)) // A mean of stacked terms is over no samples.
      llvm::erase_if(path.candidates,
                     [](const Candidate &c) { return c.spelling == Candidate::MeanOfOtherAxis; });
    auto reduce = dyn_cast<ReduceOp>(op);
    auto choice = dyn_cast<SelectOp>(op);
    bool isLinear = isa<View, NegOp, ConcatOp>(op) ||
                    (reduce && reduce.getKind() == Reduction::Sum) ||
                    (choice && !active.contains(choice.getCondition())) ||
                    (isa<ConvertOp>(op) && isFloat(typeOf(op->getOperand(0)).getDtype()));
    return isLinear ? throughLinear(op, path) : term(value, b.use(value), path);
  }

  /// A loss with a backward of its own cannot be taken apart, but its value shows what it is.
  Terms withGivenGradient(Value loss, Value shown, Path path) {
    path.hasLearnedFactor = true;
    Terms terms = split(shown, path);
    if (terms.size() > 1)
      terms.erase(Regularizer);
    bool isOnePart = terms.size() == 1 && !terms.contains(Regularizer);
    return {{isOnePart ? terms.begin()->first : Coupled, b.use(loss)}};
  }

  Tensor repeat(Operation *op, ValueRange operands) {
    Operation *copy = b.clone(*op);
    copy->setOperands(operands);
    return b.use(copy->getResult(0));
  }

  Terms throughLinear(Operation *op, const Path &path) {
    std::map<int, SmallVector<Value>> operands;
    auto floats = op->getOpOperands().drop_front(isa<SelectOp>(op) ? 1 : 0);
    for (OpOperand &operand : floats) {
      for (auto [part, term] : split(operand.get(), path)) {
        auto [own, isNew] = operands.try_emplace(part, op->getOperands());
        for (OpOperand &other : floats.take_front(isNew && floats.size() > 1 ? floats.size() : 0))
          own->second[other.getOperandNumber()] = fullLike(b.use(other.get()), 0).value();
        own->second[operand.getOperandNumber()] = term.value();
      }
    }
    Terms terms;
    for (auto &[part, own] : operands)
      terms[part] = repeat(op, own);
    return terms;
  }

  /// Of the first two operands.
  Terms product(Operation *op, Path path) {
    Value carrier = op->getOperand(0), factor = op->getOperand(1);
    auto rank = [&](Value v) { return isOfSamples(v) ? 1 + active.contains(v) : 0; };
    if (rank(carrier) < rank(factor))
      std::swap(carrier, factor);
    if (rank(carrier) == rank(factor) && rank(carrier) > 0) {
      path.isCoupled = true;
      return term(carrier, b.use(carrier) * b.use(factor), path);
    }
    noteConstant(op, factor, Candidate::Division, path);
    size_t known = path.counts.size();
    Tensor scale = b.use(noteDivisorsIn(factor, path));
    path.isCoupled |= isOfSamples(factor) && path.counts.size() == known;
    path.hasLearnedFactor |= active.contains(factor);
    return mapped(split(carrier, path), [&](Tensor t) { return t * scale; });
  }

  Terms sumOverSamples(Operation *op, Path path) {
    Value each = op->getOperand(0);
    path.summed = elementsUnder(each);
    if (isa<ReshapeOp>(op)) { // A mean() of one sample has divided already.
      Value wide = each.getDefiningOp<ConvertOp>() ? each.getDefiningOp()->getOperand(0) : each;
      if (auto mean = wide.getDefiningOp<DivOp>(); mean && finishesMean(mean))
        path.candidates.push_back({*sizeIn(mean.getRhs()), Candidate::Mean, mean.getLoc()});
    }
    auto guarded =
        llvm::map_to_vector(op->getOperands(), [&](Value v) { return noteDivisorsIn(v, path); });
    return term(each, repeat(op, guarded), path);
  }

  static void noteConstant(Operation *product, Value factor, Candidate::Spelling spelling,
                           Path &path) {
    std::optional<double> number = numberIn(factor);
    if (IntegerAttr divisor = divisorAttribute.of(product))
      path.candidates.push_back({divisor.getInt(), spelling, product->getLoc()});
    else if (double inverse = number ? 1 / std::abs(*number) : 0;
             spelling == Candidate::Division && inverse > 1 && inverse < 0x1p31 &&
             std::abs(inverse - std::round(inverse)) < 1e-6 * inverse)
      path.candidates.push_back(
          {std::llround(inverse), Candidate::Multiplication, product->getLoc()});
  }

  /// Returns the divisor, but 1 for a count of 0.
  Tensor noteDivisor(DivOp op, Path &path) {
    Tensor divisor = b.use(op.getRhs());
    std::optional<Expr> size = sizeIn(op.getRhs());
    if (size && !ops::dependsOnData(*size)) {
      bool isMean = finishesMean(op);
      Operation *total = op.getLhs().getDefiningOp();
      if (isMean && !(total && sumsSamples(total, origins))) {
        if (!path.summed)
          path.candidates.push_back({*size, Candidate::MeanOfOtherAxis, op.getLoc()});
        return divisor;
      }
      auto written = path.summed ? Candidate::BeforeTheSum : Candidate::Division;
      path.candidates.push_back({*size, isMean ? Candidate::Mean : written, op.getLoc()});
      return provablyLess(0, *size) ? divisor : guard(divisor, b.size(*size, DType::I64));
    }
    path.hasLearnedFactor |= active.contains(op.getRhs());
    if (origins.lookup(op.getRhs()).kind != Origin::Pooled) {
      // That is how var() divides by its degrees of freedom.
      path.isCoupled |= !path.summed && origins.lookup(op.getLhs()).isCentered &&
                        underCasts(op.getRhs()).getDefiningOp<MaxOp>();
      return divisor;
    }
    std::optional<Denominator> count =
        active.contains(op.getRhs()) ? std::nullopt : asCountOfSamples(op.getRhs(), origins);
    bool isScalar = count && typeOf(count->total).getNumElements() == 1;
    if (count && !isScalar && !path.summed && !mayGuess)
      throw ErrorAt(op.getLoc(), "this line divides by several denominators that depend on data, "
                                 "so no one of them weighs a micro-batch or a rank; give "
                                 "--weigh-by=equal to weigh them all alike");
    if (!isScalar) {
      path.isCoupled |= !path.summed;
      return divisor;
    }
    count->location = op.getLoc();
    path.counts.push_back(*count);
    return guard(divisor, b.use(count->total));
  }

  Tensor guard(Tensor divisor, Tensor total) {
    parts.emptyCounts.push_back(equal(reshape(total, {}), 0));
    return select(equal(divisor, 0), 1, divisor);
  }

  /// Finds the divisions among the factors of `value`, as in `(losses * (mask /
  /// mask.sum())).sum()`. Returns it with those by counts guarded.
  Value noteDivisorsIn(Value value, Path &path, int depth = 10) {
    Operation *op = value.getDefiningOp();
    if (depth == 0 || !isa_and_nonnull<MulOp, DivOp, NegOp, ConvertOp, View>(op) ||
        !isFloat(typeOf(value).getDtype()))
      return value;
    SmallVector<Value, 2> operands(op->getOperands());
    if (auto quotient = dyn_cast<DivOp>(op))
      operands[1] = noteDivisor(quotient, path).value();
    else if (isa<MulOp>(op) && path.summed)
      noteConstant(op, operands[1], Candidate::BeforeTheSum, path);
    for (Value &operand : MutableArrayRef(operands).drop_back(isa<DivOp>(op) ? 1 : 0))
      operand = noteDivisorsIn(operand, path, depth - 1);
    return llvm::equal(operands, op->getOperands()) ? value : repeat(op, operands).value();
  }

  /// The candidate that counts the samples, if one does.
  std::optional<Denominator> sizeOfBatch(const Path &path, const Origin &origin) const {
    const Expr &samples = origin.samples;
    // An input may have its samples second, after the steps of time.
    ShapeRef leading = typeOf(body.getArgument(origin.input)).getSizes().take_front(2);
    const Candidate *doubtful = nullptr;
    std::optional<Denominator> found;
    for (const Candidate &candidate : llvm::reverse(path.candidates)) {
      auto [size, spelling, location] = candidate;
      bool counts = spelling == Candidate::Mean;
      bool isOfOtherAxis = spelling == Candidate::MeanOfOtherAxis;
      if ((isOfOtherAxis || spelling == Candidate::Division) && size.hint() > 2 &&
          llvm::is_contained(isOfOtherAxis && !leading.empty() ? leading.drop_front() : leading,
                             size))
        doubtful = &candidate;
      if (isOfOtherAxis)
        continue;
      if (!samples.isConstant()) {
        samples.forEachSymbol([&](const AtomRef &s) { counts |= size.dependsOn(s->name); });
      } else if (int64_t number = samples.constantTerm(); spelling == Candidate::Multiplication) {
        // Half a sum of squares is too common to doubt.
        doubtful = size == number && number > 2 ? &candidate : doubtful;
      } else if (spelling == Candidate::BeforeTheSum) {
        counts = (size == number || size == path.summed) && size.hint() > 2;
      } else if (number > 0 && size.knownDivisor() % number == 0) {
        counts |= !size.isConstant() || !path.summed ||
                  path.summed->knownDivisor() % size.constantTerm() == 0;
        doubtful = &candidate;
      }
      if (counts && (!found || found->isConstant()))
        found = Denominator{.size = size, .location = location};
    }
    if (found || !doubtful || !path.summed || mayGuess)
      return found;
    throw ErrorAt(
        doubtful->location,
        concatenate("this line divides a sum over ", samples, " sample", samples == 1 ? "" : "s",
                    " by ", doubtful->size,
                    ", and the file does not say whether that denominator grows with the "
                    "batch; give --weigh-by=equal if the loss is a mean over micro-batches "
                    "and ranks, or --weigh-by=sum if it is their sum"));
  }

  /// `whole` is a term of the loss, and `source` tells what it is made of.
  Terms term(Value source, Tensor whole, const Path &path) {
    Origin origin = origins.lookup(source);
    if (path.counts.size() > 1)
      return {{Coupled, whole}};
    if (!path.counts.empty() && !path.counts[0].isOfMean)
      return {{numberOf(path.counts[0]), whole}};
    if (!origin.dependsOnSamples()) {
      bool isFixed = origin.kind == Origin::Fixed && !path.isCoupled && path.counts.empty();
      return {{isFixed ? Regularizer : Coupled, whole}};
    }
    std::optional<Denominator> size = sizeOfBatch(path, origin);
    if (size && (path.summed || !path.counts.empty() || !size->isConstant()))
      return {{numberOf(path.counts.empty() ? *size : path.counts[0]), whole}};
    bool isVariance = origin.isCentered && llvm::any_of(path.candidates, [&](const Candidate &c) {
                        return c.spelling == Candidate::Division &&
                               (c.size + 1 == origin.samples || c.size + 1 == path.summed);
                      });
    bool isSum = path.summed && !path.isCoupled && !isVariance && path.counts.empty();
    return {{isSum ? numberOf(std::nullopt) : Coupled, whole}};
  }

  int numberOf(const std::optional<Denominator> &denominator) {
    auto *found = llvm::find_if(parts.ofSamples, [&](const LossPart &part) {
      return denominator && part.denominator ? areProportional(*denominator, *part.denominator)
                                             : !denominator && !part.denominator;
    });
    if (found == parts.ofSamples.end())
      found = &parts.ofSamples.emplace_back(LossPart{.denominator = denominator});
    return static_cast<int>(found - parts.ofSamples.begin());
  }

  prim::Builder &b;
  Block &body;
  Origins origins;
  DenseSet<Value> active;
  bool mayGuess;
  LossParts parts;
};

} // namespace

std::string listDenominators(ArrayRef<LossPart> parts) {
  std::string text;
  int number = 0;
  for (const LossPart &part : parts) {
    if (!part.denominator)
      continue;
    text += concatenate("\n  --weigh-by=", ++number, "  the ",
                        part.denominator->dependsOnData() ? "count" : "size");
    if (auto lines = sourceLines(part.denominator->location); !lines.empty())
      text += concatenate(" at ", lines[0].getFilename().str(), ":", lines[0].getLine());
  }
  return text;
}

LossParts splitLoss(prim::Builder &b, func::FuncOp function, Value loss,
                    const BatchWeight &choice) {
  using enum BatchWeight::Kind;
  if (choice.kind == Equal)
    return {{{b.use(loss), Denominator{.location = loss.getLoc()}}}};
  bool isForced = choice.kind == Sum || choice.kind == Numbered;
  LossParts parts = Splitter(b, function, isForced).run(loss);
  b.setLoc(loss.getLoc());
  if (!isForced)
    return parts;

  LossPart joined;
  int64_t number = 0;
  for (const LossPart &part : parts.ofSamples) {
    joined.value = joined.value ? joined.value + part.value : part.value;
    if (choice.kind == Numbered && part.denominator && ++number == choice.number)
      joined.denominator = part.denominator;
  }
  require(choice.kind == Sum || joined.denominator, "--weigh-by=", choice.number,
          " names no denominator; the loss has ",
          number == 0 ? "none" : "these:", listDenominators(parts.ofSamples));
  parts.ofSamples = {joined};
  return parts;
}

} // namespace tcc::train
