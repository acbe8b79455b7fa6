// A thread group walks along `r`, a member to each element, and carries the result so far.
#include "Placement.h"
#include "Spaces.h"
#include "tcc/Support/Error.h"

using namespace mlir;

namespace tcc::emit {

void emitScan(Thread &thread, kernel::SpaceOp space, const Expr &block) {
  auto scans = space.getOps<kernel::ScanOp>();
  require(llvm::hasSingleElement(scans) && space.getThreadsPerReduction() <= warpSize,
          "a scan kernel holds one scan, by a warp at most");
  kernel::ScanOp scan = *scans.begin();
  ImplicitLocOpBuilder &b = thread.b;
  Placement place(thread, space, block * threadGroupOf(thread, space).groupsPerBlock());
  Expr length = space.getSizes()[1];

  // A run of a recurrence is its result from nothing, and the product of its factors.
  auto extend = [&](Value earlier, const Values &later) -> Value {
    return scan.getFactor() ? math::FmaOp::create(b, later[1], earlier, later[0])
                            : combine(b, scan.getCombiner(), earlier, later[0]);
  };
  auto join = [&](const Values &earlier, const Values &later) {
    Values both = {extend(earlier[0], later)};
    if (scan.getFactor())
      both.push_back(arith::MulFOp::create(b, earlier[1], later[1]));
    return both;
  };

  Value identity = identityOf(b, scan.getCombiner(), scan.getType());
  thread.loop(Expr(0), length, place.group.size(), {identity},
              [&](const Expr &first, Values carry) -> Values {
                Expr position = first + place.group.member();
                Value exists = thread.both(place.exists, thread.holds(length - 1 - position));
                Point point(thread, 1, &place.outer);
                point.bind("r", thread.clamp(position, length));
                // What a thread past the end adds reaches only others past the end.
                auto [upToHere, all] = place.group.scan(
                    llvm::map_to_vector<8>(scan.getOperands(),
                                           [&](Value x) { return point.get(x).front(); }),
                    join);
                // An infinite factor times nothing would be NaN.
                auto afterCarry = [&](const Values &run) {
                  return thread.choose(scan.getFactor() ? thread.holds(first - 1) : Value(),
                                       extend(carry[0], run), run[0]);
                };
                point.set(scan, {afterCarry(upToHere)});
                for (Operation &op : *space.getBody())
                  point.emit(&op, exists);
                return {afterCarry(all)};
              });
}

} // namespace tcc::emit
