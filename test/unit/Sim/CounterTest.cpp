#include "Harness.h"

#include <filesystem>
#include <fstream>
#include <sys/wait.h>
#include <unistd.h>

using namespace tcc::sim::test;

namespace {

std::string countersFileOf(const Source &source, unsigned threads, const char *transactions) {
  auto path = std::filesystem::temp_directory_path() / ("counters-" + std::to_string(getpid()));
  Session session({{"TCC_SIM_COUNTERS", path}, {"TCC_SIM_TRANSACTIONS", transactions}});
  ok(probe(source, {threads}));
  std::fflush(nullptr);
  pid_t child = fork();
  if (child == 0)
    std::exit(0);
  REQUIRE(waitpid(child, nullptr, 0) == child);
  std::string text;
  std::getline(std::ifstream(path), text, '\0');
  std::filesystem::remove(path);
  return text;
}

} // namespace

TEST_CASE("instructions are counted as they run") {
  Session session;
  constexpr uint64_t kPrologue = 5;
  ok(probe({"mov.b32 %r0, 0; again: add.s32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 10;"
            "@%p0 bra again; ret; trap;"},
           {4, 3}));
  CHECK(counter("instructions") == 12 * (kPrologue + 1 + 30 + 1));
  CHECK(counter("launches") == 1);
}

TEST_CASE("global accesses are counted by width, and the footprint counts each byte once") {
  Session session;
  uint64_t value = 0;
  CHECK(tcc_sim_counter("kernel_bytes", &value) == 0);
  tcc_sim_measure(TCC_SIM_MEASURE_FOOTPRINT | TCC_SIM_MEASURE_LAUNCHES);
  CUfunction kernel = buildKernel({"ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%a];"
                                   "ld.global.b32 %r0, [%at]; st.global.b16 [%bt], 0;"});
  CUdeviceptr input = allocate(128);
  CUdeviceptr output = allocate(128);
  ok(launch(kernel, {32, 2}, input, output));
  CHECK(counter("loads_128") == 64);
  CHECK(counter("loads_32") == 64);
  CHECK(counter("stores_16") == 64);
  CHECK(counter("bytes_loaded") == 64 * 20);
  CHECK(counter("bytes_stored") == 64 * 2);
  CHECK(counter("kernel_bytes") == 128 + 64);

  ok(launch(kernel, {1}, input, output));
  REQUIRE(tcc_sim_launch_count() == 2);
  CHECK(tcc_sim_launch_name(1) == std::string("probe"));
  CHECK(tcc_sim_launch_name(2) == nullptr);
  REQUIRE(tcc_sim_launch_counter(1, "kernel_bytes", &value) == 1);
  CHECK(value == 16 + 2);
  tcc_sim_reset_counters();
  CHECK(counter("kernel_bytes") == 0);
}

TEST_CASE("sectors and bank conflicts follow the stride") {
  auto [type, stride, sectors, conflicts] = GENERATE(table<std::string, int, uint64_t, uint64_t>({
      {"b32", 4, 4, 0},
      {"b16", 2, 2, 0},
      {"b32", 8, 8, 1},
      {"b32", 128, 32, 31},
      {"b32", 132, 32, 0},
      {"b64", 8, 8, 0},
      {"b64", 16, 16, 2},
  }));
  Session session({{"TCC_SIM_TRANSACTIONS", "1"}});
  std::string step = std::to_string(stride);
  ok(probe({".shared .align 8 .b8 x[8192]; mov.u32 %r1, x; mad.lo.u32 %r1, %t, " + step +
            ", %r1; mad.wide.u32 %d1, %t, " + step + ", %a; ld.global." + type +
            " %d0, [%d1]; st.shared." + type + " [%r1], %d0;"},
           {32}));
  CHECK(counter("sectors") == sectors);
  CHECK(counter("bank_conflicts") == conflicts);
}

TEST_CASE("ldmatrix and cp.async meet the banks eight rows at a time") {
  // Rows of 128 bytes start in one bank, unless they are padded or swizzled.
  auto [offset, conflicts] = GENERATE(table<std::string, uint64_t>({
      {"mul.lo.u32 %r1, %t, 16;", 0},
      {"mul.lo.u32 %r1, %t, 32;", 4},
      {"mul.lo.u32 %r1, %t, 128;", 4 * 7},
      {"mul.lo.u32 %r1, %t, 144;", 0},
      {"and.b32 %r1, %t, 7; shl.b32 %r1, %r1, 4; mad.lo.u32 %r1, %t, 128, %r1;", 0},
  }));
  Session session({{"TCC_SIM_TRANSACTIONS", "1"}});
  ok(probe(
      {".shared .align 128 .b8 x[8192]; mov.u32 %r2, x;" + offset +
       "add.u32 %r1, %r1, %r2; mad.wide.u32 %d1, %t, 16, %a;"
       "cp.async.cg.shared.global [%r1], [%d1], 16; cp.async.wait_all; bar.sync 0;"
       "mov.b32 %r3, 0; again: add.s32 %r3, %r3, 1; setp.lt.u32 %p0, %r3, 3;"
       "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r4, %r5, %r6, %r7}, [%r1]; @%p0 bra again;"},
      {32}));
  CHECK(counter("bank_conflicts") == 4 * conflicts);
  CHECK(counter("loop_bank_conflicts") == 3 * conflicts);
  CHECK(counter("sectors") == 16);
  CHECK(counter("sector_bytes_used") == 512);
}

TEST_CASE("sector use is counted for each request and for each block") {
  Session session({{"TCC_SIM_TRANSACTIONS", "1"}});
  SECTION("two loads that each use half") {
    ok(probe({"mad.wide.u32 %d1, %t, 8, %a; ld.global.b32 %r0, [%d1]; ld.global.b32 %r0, [%d1+4];"},
             {32, 2}));
    CHECK(counter("sectors") == 2 * 16);
    CHECK(counter("sector_bytes_used") == 2 * 256);
    CHECK(counter("block_sectors") == 2 * 8);
    CHECK(counter("block_sector_bytes_used") == 2 * 256);
  }
  SECTION("a copy that reads little or nothing") {
    ok(probe({".shared .align 16 .b8 x[512]; mov.u32 %r1, x; mad.lo.u32 %r1, %t, 16, %r1;"
              "mad.wide.u32 %d1, %t, 16, %a; setp.lt.u32 %p0, %t, 4; selp.u32 %r2, 6, 0, %p0;"
              "cp.async.cg.shared.global [%r1], [%d1], 16, %r2;"},
             {32}));
    CHECK(counter("sectors") == 2);
    CHECK(counter("sector_bytes_used") == 24);
  }
}

TEST_CASE("lanes that a barrier parts make separate requests") {
  Session session({{"TCC_SIM_TRANSACTIONS", "1"}});
  ok(probe({".shared .align 4 .b8 x[256]; mov.u32 %r1, x; mad.lo.u32 %r1, %t, 128, %r1;"
            "mov.b32 %r2, 0; again: setp.eq.u32 %p0, %t, %r2; @%p0 st.shared.b32 [%r1], 0;"
            "bar.sync 0; add.s32 %r2, %r2, 1; setp.lt.u32 %p0, %r2, 2; @%p0 bra again;"},
           {32}));
  CHECK(counter("bank_conflicts") == 0);
}

TEST_CASE("the counters' file names the most wasteful instructions") {
  std::string text = countersFileOf(
      {".shared .align 4 .b8 x[4096]; mov.u32 %r1, x; mad.lo.u32 %r1, %t, 128, %r1;\n"
       "ld.global.b32 %r0, [%at]; ld.global.b32 %r0, [%a];\nst.shared.b32 [%r1], 0;"},
      32, /*transactions=*/"1");
  CHECK_THAT(
      text, Catch::Contains(
                R"("worst_accesses": [)"
                "\n      "
                R"({ "line": 11, "instruction": "st.shared.b32", "in_loop": false, "requests": 1, )"
                R"("sectors": 0, "sector_bytes_used": 0, "bank_conflicts": 31 },)"
                "\n      "
                R"({ "line": 10, "instruction": "ld.global.b32", "in_loop": false, "requests": 1, )"
                R"("sectors": 1, "sector_bytes_used": 4, "bank_conflicts": 0 }],)"));
}

TEST_CASE("the peak is the most that was allocated at once") {
  Session session;
  allocate(100);
  ok(cuMemFree(allocate(1000)));
  allocate(10);
  CHECK(counter("peak_bytes") == 1100);
  CHECK(counter("live_bytes") == 110);
}

TEST_CASE("TCC_SIM_COUNTERS names a file to write at exit") {
  std::string text = countersFileOf({"st.global.b32 [%at], 0;"}, 8, /*transactions=*/"0");
  CHECK_THAT(text, Catch::StartsWith("{\n  \"launches\": 1,") &&
                       Catch::Contains("\n  \"kernel_bytes\": 32,") &&
                       Catch::EndsWith("\"name\": \"probe\" }\n  ]\n}\n") &&
                       !Catch::Contains("sectors"));
}
