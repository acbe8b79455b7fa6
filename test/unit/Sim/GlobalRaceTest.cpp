// Races in global memory within one launch, each beside the nearest program that is right.

#include "Harness.h"

using namespace tcc::sim::test;

namespace {

const std::string kFence = "fence.acq_rel.gpu;";
const std::string kBarrier = "bar.sync 0;";

/// Four blocks of 64 threads. %d1 points at the thread's own word in the whole grid, and %p0 marks
/// each block's first thread. The second buffer starts as zeros.
CUresult runGrid(const std::string &body) {
  return launch(buildKernel({"mov.u32 %r7, %ctaid.x; mad.wide.u32 %d1, %r7, 256, %at;"
                             "setp.eq.u32 %p0, %t, 0;" +
                             body}),
                {64, 4}, allocate(1024), upload(std::vector<uint32_t>(64)));
}

/// Every thread does `work`, and those of the last block to finish do `tail`.
struct LastBlock {
  std::string work = "st.global.b32 [%d1], %t;";
  std::string gather = kBarrier;
  std::string release = "@%p0 " + kFence;
  std::string count = "atom.global.add.u32";
  std::string acquire = "@%p0 " + kFence;
  std::string tail = "ld.global.b32 %r0, [%at]; ld.global.b32 %r0, [%at+768];"
                     "@%p0 st.global.b32 [%b], 0;";

  std::string text() const {
    return work + gather + release + "@%p0 " + count + " %r1, [%b], 1;" + acquire +
           "setp.eq.u32 %p1, %r1, 3; bar.red.or.pred %p1, 0, %p1; @!%p1 ret;" + tail;
  }
};

Session checkingSession(const std::string &seed) {
  return Session({{"TCC_SIM_GLOBAL_RACES", "1"}, {"TCC_SIM_SEED", seed}});
}

} // namespace

TEST_CASE("a race in global memory is refused in any order") {
  Session session = checkingSession(GENERATE("1", "2", "3"));
  const std::string write = "st.global.b32 [%d1], %t;";
  const std::string readNext = "xor.b64 %d2, %d1, 4; ld.global.b32 %r0, [%d2];";
  ok(runGrid(write + kBarrier + readNext + kBarrier + write));
  ok(runGrid(write + "bar.warp.sync -1;" + readNext));
  ok(runGrid("red.global.add.u32 [%b], 1; ld.volatile.global.b32 %r0, [%b];"));
  ok(runGrid("cvt.u64.u32 %d2, %r7; add.u64 %d2, %d2, %bt; st.global.b8 [%d2], 1;"));

  auto [body, message] = GENERATE_COPY(table<std::string, std::string>({
      {"st.global.b32 [%at], %t;", "no fences around an atomic"},
      {write + kBarrier + "ld.global.b32 %r0, [%at+256];", "no fences around an atomic"},
      {"ld.global.b32 %r0, [%at+256];" + kBarrier + write, "no fences around an atomic"},
      {write + readNext, "no barrier since"},
      {write + "xor.b64 %d2, %d1, 4; st.global.b8 [%d2+3], 0;", "no barrier since"},
      {"@%p0 red.global.add.u32 [%b], 1; @%p0 ld.global.b32 %r0, [%b];", "read it at PTX line 9"},
      {".shared .align 4 .b8 x[256]; mov.u32 %r1, x; mad.lo.u32 %r1, %t, 4, %r1;"
       "cp.async.ca.shared.global [%r1], [%at], 4;" +
           write,
       "no fences around an atomic"},
  }));
  INFO(body);
  fails(runGrid(body), CUDA_ERROR_LAUNCH_FAILED, "race in global memory");
  CHECK_THAT(tcc_sim_last_fault(), Catch::Contains(message));
}

TEST_CASE("the last block may use what the others did, given every fence and barrier") {
  Session session = checkingSession(GENERATE("1", "2"));
  const std::string readFirst = "ld.global.b32 %r0, [%at];";
  const std::string writeFirst = "st.global.b32 [%at], 0;";
  ok(runGrid(LastBlock().text()));
  ok(runGrid(
      LastBlock{.release = "", .count = "atom.acq_rel.gpu.global.add.u32", .acquire = ""}.text()));
  ok(runGrid(LastBlock{.work = readFirst, .tail = writeFirst}.text()));

  LastBlock faulty = GENERATE_COPY(
      LastBlock{.gather = ""}, LastBlock{.release = ""}, LastBlock{.acquire = ""},
      LastBlock{.release = "fence.acq_rel.cta;"}, LastBlock{.release = "@!%p0 " + kFence},
      LastBlock{.work = "", .release = kFence + "st.global.b32 [%d1], %t;"},
      LastBlock{.work = readFirst, .release = "", .tail = writeFirst});
  INFO(faulty.text());
  fails(runGrid(faulty.text()), CUDA_ERROR_LAUNCH_FAILED, "race in global memory");
}

TEST_CASE("order passes from one flag to the next") {
  Session session = checkingSession("1");
  // The later block of each pair counts again, and the later of those two reads everything.
  ok(runGrid("st.global.b32 [%d1], %t; bar.sync 0; @!%p0 ret; shr.u32 %r2, %r7, 1;"
             "mad.wide.u32 %d2, %r2, 4, %b; atom.acq_rel.gpu.global.add.u32 %r1, [%d2], 1;"
             "setp.eq.u32 %p1, %r1, 0; @%p1 ret; atom.acq_rel.gpu.global.add.u32 %r1, [%b+8], 1;"
             "setp.eq.u32 %p1, %r1, 0; @%p1 ret; ld.global.b32 %r0, [%a+4];"
             "ld.global.b32 %r0, [%a+260]; ld.global.b32 %r0, [%a+516];"
             "ld.global.b32 %r0, [%a+772];"));
}
