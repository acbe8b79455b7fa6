#include "Stays.h"

#include "../Memory.h"
#include "../Waits.h"
#include "tcc/Plan/Duration.h"

using namespace mlir;

namespace tcc::plan {
namespace {

struct Stay {
  Value buffer;
  int64_t bytes;
  ArrayRef<Visit> visits;
  /// Whether it starts with a copy from the host, and ends with one to it.
  bool arrives, leaves;
  /// The slots in which it takes memory, and how far those may reach for its copies.
  size_t begin, end, earliest, latest;

  size_t first() const { return visits.front().first; }
  size_t last() const { return visits.back().last; }
};

/// The slots between two visits of a temporary.
struct Absence {
  const Visit *after;
  size_t begin, end;
  int64_t bytes;
};

class StayPlanner {
public:
  StayPlanner(func::FuncOp entry, Timeline timeline, const OffloadLimits &limits)
      : entry(entry), timeline(std::move(timeline)), limits(limits),
        live(this->timeline.liveBytes()) {}

  void run() {
    if (live.empty())
      return;
    for (const auto &[buffer, visits] : timeline.visits)
      if (isOnHost(buffer))
        for (const Visit &visit : visits) {
          departures.insert(&visit);
          take(visit.first, visit.last + 1, bytesFor(buffer));
        }
    chooseAbsences();
    for (const auto &[buffer, visits] : timeline.visits)
      listStays(buffer, visits);
    for (Stay &stay : stays) {
      if (stay.arrives)
        arrivals.push_back(&stay);
      if (stay.leaves)
        leavers.push_back(&stay);
    }
    llvm::stable_sort(arrivals, [](Stay *a, Stay *b) { return a->first() < b->first(); });
    llvm::stable_sort(leavers, [](Stay *a, Stay *b) { return a->last() < b->last(); });
    limitToWhatTheBusNeeds();
    lengthenStays();
    writeCopies();
  }

private:
  static int64_t bytesFor(Value buffer) { return mostOf(footprintOf(buffer).bytes()); }

  void take(size_t begin, size_t end, int64_t bytes) {
    for (size_t slot = begin; slot < end; ++slot)
      live[slot] += bytes;
  }

  /// At each peak in turn, the temporary that is idle for the longest time leaves.
  void chooseAbsences() {
    std::vector<Absence> possible;
    for (const auto &[buffer, visits] : timeline.visits) {
      // The host's memory is taken when the model is created, so a size needs a bound.
      if (!buffer.getDefiningOp<TemporaryOp>() || bytesFor(buffer) < limits.leastBytes ||
          bytesOf(buffer).range().max == Interval::unbounded)
        continue;
      for (auto [before, after] : llvm::zip(visits, llvm::drop_begin(visits)))
        possible.push_back({&before, before.last + 1, after.first, bytesFor(buffer)});
    }
    llvm::stable_sort(possible, [](const Absence &a, const Absence &b) {
      return a.end - a.begin > b.end - b.begin;
    });
    std::vector<int64_t> open = live; // Zero where no more can leave.
    for (int64_t goal = std::max<int64_t>(limits.room - limits.slack, 0);;) {
      size_t peak = llvm::max_element(open) - open.begin();
      if (open[peak] <= goal)
        return;
      auto chosen = llvm::find_if(possible, [&](const Absence &absence) {
        return absence.begin <= peak && peak < absence.end;
      });
      if (chosen == possible.end()) {
        // The other slots need not get much lower than this one.
        goal = std::max(goal, std::exchange(open[peak], 0) - limits.slack);
        continue;
      }
      departures.insert(chosen->after);
      take(chosen->begin, chosen->end, -chosen->bytes);
      for (size_t slot = chosen->begin; slot < chosen->end; ++slot)
        open[slot] -= chosen->bytes;
      possible.erase(chosen);
    }
  }

  void listStays(Value buffer, ArrayRef<Visit> visits) {
    bool arrives = isOnHost(buffer);
    size_t earliest = 0;
    while (!visits.empty()) {
      size_t count = 1;
      while (count < visits.size() && !departures.contains(&visits[count - 1]))
        ++count;
      ArrayRef<Visit> own = visits.take_front(count);
      visits = visits.drop_front(count);
      // What the host already has needs no copy back.
      bool leaves = departures.contains(&own.back()) &&
                    llvm::any_of(own, [](const Visit &visit) { return visit.writes; });
      size_t latest =
          visits.empty() ? live.size() - 1 : (own.back().last + visits.front().first) / 2;
      if (arrives || leaves)
        stays.push_back({buffer, bytesFor(buffer), own, arrives, leaves, own.front().first,
                         own.back().last, earliest, latest});
      arrives = true;
      earliest = latest + 1;
    }
  }

  /// The copies of each direction take turns.
  void limitToWhatTheBusNeeds() {
    ArrayRef<double> times = timeline.times;
    auto slotAt = [&](double time) {
      return std::max<size_t>(llvm::upper_bound(times, time) - times.begin(), 1) - 1;
    };
    auto secondsOf = [](const Stay *stay) { return secondsToCopy(bytesOf(stay->buffer).hint()); };
    double start = times.back(), end = 0;
    for (Stay *stay : llvm::reverse(arrivals)) {
      start = std::min(start, times[stay->first()]) - secondsOf(stay);
      stay->earliest = std::max(stay->earliest, slotAt(start));
    }
    for (Stay *stay : leavers) {
      end = std::max(end, times[stay->last() + 1]) + secondsOf(stay);
      stay->latest = std::min(stay->latest, slotAt(end));
    }
  }

  /// By one slot each in turn, so that both directions get a part of the free memory.
  void lengthenStays() {
    int64_t ceiling = std::max(limits.room, *llvm::max_element(live));
    bool hasGrown = true;
    auto growInto = [&](size_t slot, const Stay *stay) {
      if (live[slot] + stay->bytes > ceiling)
        return false;
      live[slot] += stay->bytes;
      return hasGrown = true;
    };
    while (std::exchange(hasGrown, false)) {
      size_t previous = 0; // A copy that overtook one that is needed sooner would hold it up.
      for (Stay *stay : arrivals) {
        if (stay->begin > std::max(stay->earliest, previous) && growInto(stay->begin - 1, stay))
          --stay->begin;
        previous = stay->begin;
      }
      for (Stay *stay : leavers)
        if (stay->end < stay->latest && growInto(stay->end + 1, stay))
          ++stay->end;
    }
  }

  Value homeOf(Value buffer) {
    Value &home = homes[buffer];
    auto b = OpBuilder::atBlockBegin(&entry.front());
    if (!home)
      home = isOnHost(buffer) ? buffer
                              : TemporaryOp::create(b, buffer.getLoc(), buffer.getType(), Expr(0),
                                                    /*on_host=*/true);
    return home;
  }

  /// Before a slot come the copies to the host, the waits for them, and the copies that take the
  /// memory which those free.
  void writeCopies() {
    std::vector<Operation *> &heads = timeline.heads;
    auto locationOf = [](const Visit &visit) { return visit.uses.front()->getOwner()->getLoc(); };
    for (Stay *stay : llvm::reverse(arrivals)) {
      OpBuilder b(heads[stay->begin]);
      Location location = locationOf(stay->visits.front());
      auto own = TemporaryOp::create(b, location, stay->buffer.getType(), Expr(0));
      CopyOp::create(b, location, homeOf(stay->buffer), own);
      heads[stay->begin] = own;
      for (const Visit &visit : stay->visits)
        for (OpOperand *use : visit.uses)
          use->set(own);
    }
    Deadlines deadlines;
    for (Stay *stay : leavers) {
      OpBuilder b(heads[stay->last() + 1]);
      const Visit &visit = stay->visits.back();
      deadlines[heads[stay->end + 1]] =
          CopyOp::create(b, locationOf(visit), visit.uses.front()->get(), homeOf(stay->buffer));
    }
    insertWaits(entry, Lane::ToHost, deadlines);
    insertWaits(entry, Lane::ToDevice);
  }

  func::FuncOp entry;
  Timeline timeline;
  OffloadLimits limits;
  std::vector<int64_t> live;
  /// The visits after which a buffer gives up its memory on the device.
  DenseSet<const Visit *> departures;
  std::vector<Stay> stays;
  /// In the order of their copies.
  std::vector<Stay *> arrivals, leavers;
  DenseMap<Value, Value> homes;
};

} // namespace

void addStays(func::FuncOp entry, Timeline timeline, const OffloadLimits &limits) {
  StayPlanner(entry, std::move(timeline), limits).run();
}

} // namespace tcc::plan
