// Each check has a planted fault, beside the nearest program that is right.

#include "Harness.h"

#include <set>

using namespace tcc::sim::test;

namespace {

const std::string kTile = ".shared .align 4 .b32 tile[64]; mov.u32 %r7, tile;"
                          "mad.lo.u32 %r6, %t, 4, %r7;"; // %r6 is the thread's own word.

/// Points %r5 at the word of the thread whose index differs in these bits.
std::string partner(int bits) {
  return "xor.b32 %r5, %t, " + std::to_string(bits) + "; mad.lo.u32 %r5, %r5, 4, %r7;";
}

CUstream newStream(unsigned flags = CU_STREAM_NON_BLOCKING) {
  CUstream stream = nullptr;
  ok(cuStreamCreate(&stream, flags));
  return stream;
}

} // namespace

TEST_CASE("an access out of bounds is refused, with its place") {
  Session session;
  ok(probe({"st.global.b32 [%at+3968], 0;"}, {32}));
  fails(
      probe({"st.global.b32 [%at+3972], 0;"}, {32}), CUDA_ERROR_ILLEGAL_ADDRESS,
      "kernel 'probe', block (0, 0, 0), thread (31, 0, 0), PTX line 9 (st.global.b32): 4 bytes at");
  CHECK_THAT(tcc_sim_last_fault(), Catch::Contains("out of bounds: 4 bytes at offset 4096"));
}

TEST_CASE("every state space has bounds") {
  Session session;
  auto [body, message] = GENERATE(table<std::string, std::string>({
      {"ld.global.b32 %r0, [%a+-4];", "offset -4"},
      {"mov.b64 %d0, 0; ld.b32 %r0, [%d0];", "no device address"},
      {".shared .b32 x[4], y[4]; st.shared.b32 [y], 0; st.shared.b32 [x+16], 0;",
       "offset 16 of 'x'"},
      {".local .b32 x[4]; st.local.b32 [x+16], 0;", "offset 16 of 'x'"},
      {".const .b32 x[4]; ld.const.b32 %r0, [x+16];", "offset 16"},
      {"mov.b64 %d0, b; ld.param.b64 %d1, [%d0+8];", "offset 8 of 'b'"},
  }));
  fails(probe({body}), CUDA_ERROR_ILLEGAL_ADDRESS, message);
}

TEST_CASE("dynamic shared memory has the launch's size") {
  Session session;
  Source source{"st.shared.b32 [pool+60], 0;", ".extern .shared .align 4 .b8 pool[];"};
  ok(probe(source, {.sharedBytes = 64}));
  fails(probe(source, {.sharedBytes = 60}), CUDA_ERROR_ILLEGAL_ADDRESS, "which has 60 bytes");
}

TEST_CASE("a widened load is checked only in the bytes that the kernel uses") {
  Session session;
  const std::string load = "ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%a];";
  const std::string gapped = ".shared .align 16 .b32 x[3]; st.shared.b32 [x], 0;"
                             "st.shared.b32 [x+8], 0; ld.shared.v4.b32 {%r0, %r1, %r2, %r3}, [x];";
  auto run = [](const std::string &body) {
    return launch(buildKernel({body}), {}, allocate(14), allocate(8));
  };
  ok(run(load + "mov.b32 {%h0, _}, %r3; st.global.b16 [%b], %h0;"));
  ok(run(gapped + "st.global.v2.b32 [%b], {%r0, %r2};"));
  SECTION("in global memory") {
    fails(run(load + "mov.b32 {_, %h0}, %r3; st.global.b16 [%b], %h0;"), CUDA_ERROR_ILLEGAL_ADDRESS,
          "which has 14 bytes");
  }
  SECTION("in shared memory") {
    fails(run(gapped + "st.global.v2.b32 [%b], {%r0, %r1};"), CUDA_ERROR_LAUNCH_FAILED,
          "never wrote");
  }
}

TEST_CASE("freed memory stays out of bounds") {
  Session session;
  CUdeviceptr freed = allocate(64);
  ok(cuMemFree(freed));
  fails(launch(buildKernel({"ld.global.b32 %r0, [%a];"}), {}, freed, allocate(64)),
        CUDA_ERROR_ILLEGAL_ADDRESS, "freed");
}

TEST_CASE("extents confine one launch") {
  Session session;
  CUfunction kernel = buildKernel({"st.global.b32 [%at], 0;"});
  uint64_t buffer = allocate(4096);
  uint64_t bytes = 32;
  tcc_sim_next_launch_extents(&buffer, &bytes, 1);
  ok(launch(kernel, {8}, buffer, buffer));
  ok(launch(kernel, {9}, buffer, buffer));
  tcc_sim_next_launch_extents(&buffer, &bytes, 1);
  fails(launch(kernel, {9}, buffer, buffer), CUDA_ERROR_ILLEGAL_ADDRESS, "outside the extents");
}

TEST_CASE("a misaligned access is refused") {
  Session session;
  ok(probe({"ld.global.v2.b32 {%r0, %r1}, [%a+8];"}));
  fails(probe({GENERATE("ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%a+8];",
                        ".shared .align 4 .b8 x[8]; st.shared.b64 [x], 0;")}),
        CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned");
}

TEST_CASE("another device's memory is refused") {
  Session session;
  CUdeviceptr foreign = allocate(64);
  useDevice(1);
  fails(cuMemsetD8(foreign, 0, 1), CUDA_ERROR_INVALID_VALUE, "memory of device 0");
  fails(launch(buildKernel({"ld.global.b32 %r0, [%a];"}), {}, foreign, foreign),
        CUDA_ERROR_ILLEGAL_ADDRESS, "memory of device 0, but the work runs on device 1");
}

TEST_CASE("a fault spoils its context, and no other, until a reset") {
  Session session;
  fails(probe({"trap;"}), CUDA_ERROR_LAUNCH_FAILED, "trapped");
  CUdeviceptr address = 0;
  fails(cuMemAlloc(&address, 4), CUDA_ERROR_LAUNCH_FAILED, "trapped");
  fails(cuStreamSynchronize(nullptr), CUDA_ERROR_LAUNCH_FAILED, "trapped");
  useDevice(1);
  ok(probe({"ret;"}));
  ok(cuDevicePrimaryCtxReset(0));
  useDevice(0);
  ok(probe({"ret;"}));
}

TEST_CASE("a fault abandons the threads that wait, and later kernels still run") {
  Session session;
  fails(probe({"bar.sync 0; setp.eq.u32 %p0, %t, 40; @%p0 trap; bar.sync 0;"}, {256}),
        CUDA_ERROR_LAUNCH_FAILED, "thread (40, 0, 0)");
  ok(cuDevicePrimaryCtxReset(0));
  useDevice(0);
  ok(probe({"bar.sync 0;"}, {256}));
}

TEST_CASE("a launch over the limits is refused") {
  Session session;
  ok(probe({"ret;"}, {1024}));
  fails(probe({"ret;"}, {1025}), CUDA_ERROR_INVALID_VALUE, "a block must be between");
  fails(probe({"ret;"}, {.blocks = 0}), CUDA_ERROR_INVALID_VALUE, "a grid must be between");
  fails(probe({"ret;", "", ".maxntid 64, 1, 1"}, {65}), CUDA_ERROR_INVALID_VALUE, ".maxntid");
  fails(probe({"ret;", "", ".reqntid 64"}, {32}), CUDA_ERROR_INVALID_VALUE, ".reqntid");
  CUfunction kernel = buildKernel({"ret;"});
  fails(cuLaunchKernel(kernel, 1, 65536, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr),
        CUDA_ERROR_INVALID_VALUE, "a grid must be between");
  fails(cuLaunchKernel(kernel, 1, 1, 1, 64, 32, 1, 0, nullptr, nullptr, nullptr),
        CUDA_ERROR_INVALID_VALUE, "allows 1024 threads");
  ok(probe({"ret;", "", ".maxntid 64, 1, 1"}, {32}));
}

TEST_CASE("shared memory over 48 KB needs opting in, up to the architecture's limit") {
  auto [architecture, limit] = GENERATE(table<std::string, int>(
      {{"sm_80", 163 * 1024}, {"sm_86", 99 * 1024}, {"sm_89", 99 * 1024}, {"sm_90", 227 * 1024}}));
  Session session({{"TCC_SIM_ARCH", architecture}});
  CUfunction kernel = buildKernel({"ret;"});
  Shape shape{.sharedBytes = static_cast<unsigned>(limit)};
  fails(launch(kernel, shape, 0ULL, 0ULL), CUDA_ERROR_INVALID_VALUE, "limit of 49152");
  constexpr auto kAttribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  fails(cuFuncSetAttribute(kernel, kAttribute, limit + 1), CUDA_ERROR_INVALID_VALUE, architecture);
  ok(cuFuncSetAttribute(kernel, kAttribute, limit));
  ok(launch(kernel, shape, 0ULL, 0ULL));
}

TEST_CASE("divergent barriers and shuffles are refused") {
  Session session;
  ok(probe({"setp.ge.u32 %p0, %t, 32; @%p0 ret; bar.sync 0;"}, {64}));
  const std::string shuffle = "shfl.sync.bfly.b32 %r0, %t, 1, 31, ";
  auto [body, threads, message] = GENERATE_COPY(table<std::string, unsigned, std::string>({
      {"setp.ge.u32 %p0, %t, 40; @%p0 ret; bar.sync 0;", 64, "0xffffff00 of its warp have exited"},
      {"setp.ge.u32 %p0, %t, 32; @%p0 bar.sync 0; @!%p0 bar.sync 0;", 64, "divergent barrier"},
      {"setp.ge.u32 %p0, %t, 16; @%p0 ret;" + shuffle + "-1;", 32, "exited lanes 0xffff0000"},
      {shuffle + "-1;", 48, "absent lanes 0xffff0000"},
      {shuffle + "1;", 2, "lacks the thread's own lane"},
      {"setp.ge.u32 %p0, %t, 16; @%p0 bar.sync 0;" + shuffle + "-1;", 32, "divergent warp"},
  }));
  fails(probe({body}, {threads}), CUDA_ERROR_ILLEGAL_INSTRUCTION, message);
}

TEST_CASE("a race in shared memory is refused in any order of threads") {
  Session session({{"TCC_SIM_SEED", GENERATE("1", "2", "3")}});
  const std::string fill = kTile + "st.shared.b32 [%r6], 0; bar.sync 0;";
  const std::string write = "st.shared.b32 [%r6], %t;";
  const std::string read = "ld.shared.b32 %r0, [%r5];";
  const std::string warpBarrier = "bar.warp.sync -1;";
  ok(probe({fill + partner(32) + write + "bar.sync 0;" + read + "bar.sync 0;" + write}, {64, 2}));
  ok(probe({fill + partner(1) + write + warpBarrier + read + warpBarrier + write}, {64, 2}));
  ok(probe({fill + "red.shared.add.u32 [tile], 1;"}, {64}));

  std::string body = GENERATE_COPY(
      partner(32) + write + read, partner(32) + read + write, partner(1) + write + read,
      partner(32) + write + warpBarrier + read,
      partner(1) + write + "shfl.sync.bfly.b32 %r0, %t, 1, 31, -1;" + read,
      std::string("st.shared.b8 [tile+1], %t;"),
      std::string("red.shared.add.u32 [tile], 1; ld.shared.b32 %r0, [tile];"),
      std::string(
          "ld.shared.b32 %r0, [tile]; setp.eq.u32 %p0, %t, 5; @%p0 st.shared.b8 [tile+3], 1;"));
  INFO(body);
  fails(probe({fill + body}, {64}), CUDA_ERROR_LAUNCH_FAILED, "race in shared memory");
}

TEST_CASE("shared memory that the block never wrote cannot be read") {
  Session session;
  fails(probe({kTile + GENERATE("st.shared.b16 [%r6], 0; ld.shared.b32 %r0, [%r6];",
                                // Only the first block to run writes.
                                "atom.global.exch.b32 %r1, [%b], 0; setp.ne.u32 %p0, %r1, 0;"
                                "@%p0 st.shared.b32 [%r6], 0; ld.shared.b32 %r0, [%r6];")},
              {.blocks = 2}),
        CUDA_ERROR_LAUNCH_FAILED, "never wrote");
}

TEST_CASE("a launch may not write what it reads through ld.global.nc") {
  Session session;
  ok(probe({"ld.global.nc.b16 %h0, [%at]; st.global.b16 [%at+2], %h0;"}, {32}));
  CUfunction copy = buildKernel({"ld.global.nc.b32 %r0, [%at]; st.global.b32 [%bt], %r0;"});
  CUdeviceptr first = allocate(256);
  CUdeviceptr second = allocate(256);
  ok(launch(copy, {32}, first, second));
  ok(launch(copy, {32}, second, first));
  fails(launch(copy, {32}, first, first + GENERATE(0, 124)), CUDA_ERROR_LAUNCH_FAILED,
        "ld.global.nc");
}

TEST_CASE("a race between streams is refused") {
  Session session;
  CUfunction copy = buildKernel({"ld.global.b32 %r0, [%at]; st.global.b32 [%bt], %r0;"});
  CUdeviceptr input = allocate(128);
  CUdeviceptr middle = allocate(256);
  CUstream producer = newStream();
  CUstream consumer = newStream();
  CUevent event = nullptr;
  ok(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  auto produce = [&] { ok(launch(copy, {.threads = 32, .stream = producer}, input, middle)); };
  auto consume = [&] {
    return launch(copy, {.threads = 32, .stream = consumer}, middle, middle + 128);
  };
  auto await = [&] {
    ok(cuEventRecord(event, producer));
    ok(cuStreamWaitEvent(consumer, event, 0));
  };

  SECTION("without any order") {
    produce();
    fails(consume(), CUDA_ERROR_LAUNCH_FAILED, "race between streams");
  }
  SECTION("after an event that was recorded too early") {
    await();
    produce();
    fails(consume(), CUDA_ERROR_LAUNCH_FAILED, "race between streams");
  }
  SECTION("when the producer overwrites what the consumer still reads") {
    produce();
    await();
    ok(consume());
    fails(cuMemsetD8Async(middle, 0, 1, producer), CUDA_ERROR_LAUNCH_FAILED, "may be reading");
  }
  SECTION("between the legacy stream and a non-blocking one") {
    ok(cuMemsetD8(middle, 0, 128));
    fails(consume(), CUDA_ERROR_LAUNCH_FAILED, "'a fill' may be writing");
  }
  SECTION("but not once the host has waited") {
    produce();
    ok(cuStreamSynchronize(producer));
    CHECK(consume() == CUDA_SUCCESS);
  }
  SECTION("nor between the legacy stream and a blocking one") {
    consumer = newStream(CU_STREAM_DEFAULT);
    ok(cuMemsetD8(middle, 0, 128));
    ok(consume());
    CHECK(cuMemsetD8(middle, 0, 128) == CUDA_SUCCESS);
  }
  SECTION("nor on separate memory") {
    produce();
    CHECK(launch(copy, {.threads = 32, .stream = consumer}, input, middle + 128) == CUDA_SUCCESS);
  }
}

TEST_CASE("a copy to pinned memory arrives only when the host waits") {
  Session session;
  void *pinned = nullptr;
  ok(cuMemAllocHost(&pinned, sizeof(int)));
  ok(cuMemcpyDtoHAsync(pinned, upload<int>({7}), sizeof(int), nullptr));
  CHECK(*static_cast<int *>(pinned) == -1);
  ok(cuStreamSynchronize(nullptr));
  CHECK(*static_cast<int *>(pinned) == 7);
}

TEST_CASE("what the simulator does not know is refused by name") {
  Session session;
  auto [body, message] = GENERATE(table<std::string, std::string>({
      {"frobnicate.b32 %r0;", "PTX line 9 in 'probe': cannot simulate 'frobnicate.b32'"},
      {"prmt.b32.f4e %r0, 1, 2, 3;", "unknown modifier '.f4e'"},
      {"max.f32 %r0, 1.0, 2.0, 3.0;", "too many operands"},
      {"add.s32 %r0, 1;", "too few operands"},
      {"mov.u32 %r0, %clock;", "unknown name '%clock'"},
      {"add.s64 %d0, %r0, 1;", "'%r0' has the wrong type"},
      {"bra nowhere;", "unknown label 'nowhere'"},
      {"bar.sync 1, 64;", "whole block"},
      {"st.param.b64 [a], 0;", "read-only"},
  }));
  fails(probe({body}), CUDA_ERROR_INVALID_PTX, message);
}

TEST_CASE("fresh memory is poisoned") {
  Session session;
  CHECK(std::isnan(download<float>(allocate(4), 1)[0]));
  CHECK(resultsOf({".local .b32 x; ld.local.b32 %r0, [x]; st.local.b32 [x], 0;"}, 2) ==
        std::vector<uint32_t>{~0U, ~0U});
}

TEST_CASE("the seed decides the order of threads and of blocks") {
  Shape shape = GENERATE(Shape{.threads = 64}, Shape{.blocks = 64});
  auto orderFor = [&](const char *seed) {
    Session session({{"TCC_SIM_SEED", seed}});
    CUdeviceptr order = allocate(256);
    ok(launch(buildKernel({R"(atom.global.add.u32 %r0, [%b], 4; cvt.u64.u32 %d0, %r0;
                              add.s64 %d0, %d0, %a; mov.u32 %r1, %ctaid.x; add.s32 %r1, %r1, %t;
                              st.global.b32 [%d0], %r1;)"}),
              shape, order, upload<uint32_t>({0})));
    return download<uint32_t>(order, 64);
  };
  CHECK(orderFor("1") == orderFor("1"));
  CHECK(std::set{orderFor("1"), orderFor("2"), orderFor("3")}.size() == 3);
}
