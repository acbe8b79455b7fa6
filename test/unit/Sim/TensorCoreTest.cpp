// mma, ldmatrix and cp.async: what CuTe's kernels leave out, and the planted faults.

#include "Harness.h"

using namespace tcc::sim::test;

namespace {

/// %r6 is the thread's own 16 bytes of shared memory, and %d6 its own of the second buffer.
const std::string kRows = ".shared .align 16 .b8 rows[1024]; mov.u32 %r7, rows;"
                          "mad.lo.u32 %r6, %t, 16, %r7; mad.wide.u32 %d6, %t, 16, %b;";
const std::string kStore = "st.shared.v4.b32 [%r6], {%t, %t, %t, %t};";
const std::string kCopy = "cp.async.cg.shared.global [%r6], [%d6], 16; cp.async.commit_group;";
const std::string kWait = "cp.async.wait_group 0;";
const std::string kBarrier = "bar.sync 0;";
const std::string kWarpBarrier = "bar.warp.sync -1;";
const std::string kLoadOwn = "ld.shared.b32 %r0, [%r6];";
/// Every warp reads the first rows, which belong to warp 0.
const std::string kLoadFirst = "and.b32 %r5, %t, 7; mad.lo.u32 %r5, %r5, 16, %r7;"
                               "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%r5];";
const std::string kLoadTiles =
    "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r0, %r1, %r2, %r3}, [%r6];";

/// With %r4 as the factors, adds 8 products to each sum.
const std::string kMultiply = "mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32"
                              "{%r0, %r1, %r2, %r3}, {%r4, %r4}, {%r4}, {%r0, %r1, %r2, %r3};";
const std::string kOnes = "mov.b32 %r4, 0x3f803f80; mov.b32 %r0, 0;";

} // namespace

TEST_CASE("ldmatrix and movmatrix transpose a tile") {
  Session session;
  // Element i of the tile holds i.
  const std::string fill = kRows +
                           "mad.lo.u32 %r1, %t, 0x20002, 0x10000; mad.lo.u32 %r2, %t, 4, %r7;"
                           "st.shared.b32 [%r2], %r1;" +
                           kWarpBarrier;
  std::string body =
      GENERATE(as<std::string>(), "ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%r0}, [%r6];",
               "cvt.u64.u32 %d0, %r6; cvta.shared.u64 %d0, %d0;"
               "ldmatrix.sync.aligned.m8n8.x1.trans.b16 {%r0}, [%d0];",
               "movmatrix.sync.aligned.m8n8.trans.b16 %r0, %r1;",
               "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r6}, [%r6];"
               "movmatrix.sync.aligned.m8n8.trans.b16 %r0, %r6;");
  std::vector<uint32_t> expected;
  for (uint32_t lane = 0; lane < 32; ++lane) {
    uint32_t first = lane % 4 * 16 + lane / 4;
    expected.push_back(first | (first + 8) << 16);
  }
  CHECK(resultsOf({fill + body}, 32) == expected);
}

TEST_CASE("matrix instructions keep their order among the others") {
  Session session;
  std::string many;
  for (int count = 0; count < 300; ++count)
    many += "mov.b32 %r4, 0x3f803f80;" + kMultiply;
  auto [body, sum, products] = GENERATE_COPY(table<std::string, uint32_t, uint64_t>({
      {kMultiply + kMultiply, 16, 2},
      {kMultiply + "mov.b32 %r4, 0x40004000;" + kMultiply, 8 + 32, 2},
      {kMultiply + "add.f32 %r0, %r0, %r0;" + kMultiply, 24, 2},
      {kMultiply + "mov.b32 %r0, 0;" + kMultiply, 8, 2},
      {"setp.eq.u32 %p0, 0, 0;" + kMultiply + "@!%p0 " + kMultiply + "@%p0 " + kMultiply, 16, 2},
      {kMultiply + "again:" + kMultiply + "setp.lt.f32 %p0, %r0, 30.0; @%p0 bra again;", 32, 4},
      {many, 2400, 300},
  }));
  CHECK(resultsOf({kOnes + body + "cvt.rzi.u32.f32 %r0, %r0;"}, 64) == std::vector(64, sum));
  CHECK(counter("mma_instructions") == 2 * products);
}

TEST_CASE("a matrix instruction needs its whole warp") {
  Session session;
  const std::string half = "setp.lt.u32 %p0, %t, 16;";
  ok(probe({kMultiply}, {32}));
  auto [body, threads, message] = GENERATE_COPY(table<std::string, unsigned, std::string>({
      {kMultiply, 48, "absent lanes 0xffff0000"},
      {half + "@%p0 " + kMultiply, 32, "exited lanes 0xffff0000"},
      {half + "@%p0 " + kMultiply + "@!%p0 " + kMultiply, 32, "divergent warp"},
      {kRows + kStore + kBarrier + half + "@%p0 " + kLoadTiles + kBarrier, 32, "divergent warp"},
  }));
  fails(probe({body}, {threads}), CUDA_ERROR_ILLEGAL_INSTRUCTION, message);
}

TEST_CASE("the rows of ldmatrix are aligned and in bounds") {
  Session session;
  const std::string start = kRows + kStore + kBarrier + "setp.eq.u32 %p0, %t, 9;";
  // Lane 9 gives no address to a load of one tile.
  ok(probe({start + "@%p0 mov.b32 %r6, 1; ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%r6];"},
           {32}));
  auto [shift, status, message] = GENERATE(table<std::string, int, std::string>({
      {"8", CUDA_ERROR_MISALIGNED_ADDRESS, "thread (9, 0, 0), PTX line 9 (ldmatrix"},
      {"880", CUDA_ERROR_ILLEGAL_ADDRESS, "offset 1024 of 'rows'"},
      {"512", CUDA_ERROR_LAUNCH_FAILED, "never wrote"},
  }));
  fails(probe({start + "@%p0 add.u32 %r6, %r6, " + shift + ";" + kLoadTiles}, {32}), status,
        message);
}

TEST_CASE("ldmatrix and cp.async race like other accesses") {
  Session session({{"TCC_SIM_SEED", GENERATE("1", "2")}});
  ok(probe({kRows + kStore + kWarpBarrier + kLoadTiles + kWarpBarrier + kStore}, {64, 2}));
  ok(probe({kRows + kCopy + kWait + kLoadOwn + kBarrier + kLoadFirst + kBarrier + kCopy}, {64, 2}));
  std::string body = GENERATE_COPY(
      kStore + kLoadTiles, kStore + kWarpBarrier + kLoadFirst, kLoadTiles + kStore,
      kCopy + kWait + kLoadTiles, kCopy + kBarrier + kWait + kLoadTiles,
      kLoadFirst + kWarpBarrier + "xor.b32 %r1, %t, 32; mad.lo.u32 %r6, %r1, 16, %r7;" + kStore,
      kLoadTiles + kCopy);
  INFO(body);
  fails(probe({kRows + kStore + kBarrier + body}, {64}), CUDA_ERROR_LAUNCH_FAILED,
        "race in shared memory");
}

TEST_CASE("a copy is in flight until the wait for its group") {
  Session session;
  const std::string uncommitted = "cp.async.ca.shared.global [%r6], [%d6], 4;";
  ok(probe({kRows + kCopy + "cp.async.commit_group; cp.async.wait_group 1;" + kLoadOwn}));
  ok(probe({kRows + uncommitted + "cp.async.wait_all;" + kLoadOwn}));
  std::string body =
      GENERATE_COPY(kCopy + kLoadOwn, kCopy + kBarrier + kLoadTiles, kCopy + kStore, kCopy + kCopy,
                    kCopy + "cp.async.wait_group 1;" + kLoadOwn, uncommitted + kWait + kLoadOwn);
  INFO(body);
  fails(probe({kRows + body}, {32}), CUDA_ERROR_LAUNCH_FAILED, "in flight");
}

TEST_CASE("a copy fills with zeros what it does not read") {
  Session session;
  auto copied = [](const std::string &operands, size_t sourceBytes) {
    CUdeviceptr result = allocate(8);
    ok(launch(buildKernel(
                  {kRows + "setp.eq.u32 %p0, %t, 0; cp.async.ca.shared.global [%r6], " + operands +
                   "; cp.async.wait_all; ld.shared.b64 %d0, [%r6]; st.global.b64 [%a], %d0;"}),
              {}, result, upload(std::vector<uint8_t>(sourceBytes, 0x11))));
    return download<uint64_t>(result, 1)[0];
  };
  CHECK(copied("[%b], 8", 8) == 0x1111111111111111);
  CHECK(copied("[%b], 8, 3", 3) == 0x111111);
  CHECK(copied("[%b+4096], 8, 0", 8) == 0);
  CHECK(copied("[%b+4096], 8, %p0", 8) == 0);
  CHECK(copied("[%b], 8, !%p0", 8) == 0x1111111111111111);
}

TEST_CASE("a copy's operands are checked") {
  Session session;
  auto [operands, status, message] = GENERATE(table<std::string, int, std::string>({
      {"[%r6+8], [%b], 16", CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned"},
      {"[%r6], [%b+8], 16, 4", CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned"},
      {"[%r6+1024], [%b], 16, 0", CUDA_ERROR_ILLEGAL_ADDRESS, "of 'rows'"},
      {"[%r6], [%b+4096], 16, 1", CUDA_ERROR_ILLEGAL_ADDRESS, "offset 4096"},
      {"[%r6], [%b], 16, 17", CUDA_ERROR_ILLEGAL_INSTRUCTION, "larger than the copy"},
      {"[%r6], [%b], 8", CUDA_ERROR_INVALID_PTX, "only 16 bytes"},
  }));
  fails(probe({kRows + "cp.async.cg.shared.global " + operands + ";"}), status, message);
}

TEST_CASE("other forms of mma are refused") {
  Session session;
  auto [form, message] = GENERATE(table<std::string, std::string>({
      {"m16n8k8.row.col.f32.tf32.tf32.f32", "type is missing or unknown"},
      {"m16n8k8.row.col.f32.f16.bf16.f32", "products of bf16"},
      {"m16n8k8.col.row.f32.f16.f16.f32", ".row.col"},
      {"m16n8k16.row.col.f32.f16.f16.f32", "vector of 4"},
      {"m8n8k4.row.col.f32.f16.f16.f32", "m16n8k8"},
  }));
  fails(
      probe({"mma.sync.aligned." + form + "{%r0, %r1, %r2, %r3}, {%r4, %r4}, {%r4}, {0, 0, 0, 0};"},
            {32}),
      CUDA_ERROR_INVALID_PTX, message);
}
