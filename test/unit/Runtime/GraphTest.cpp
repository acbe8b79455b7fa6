#include "Cuda/GraphCache.h"
#include "Harness.h"

#include <catch2/catch.hpp>

#include <future>

using namespace tcc;
using namespace tcc::test;
using Catch::Contains;
using runtime::GraphCache;

namespace {

void ok(CUresult result) { require(result == CUDA_SUCCESS, tcc_sim_last_fault()); }

uint64_t simulated(const char *counter) {
  uint64_t value = 0;
  require(tcc_sim_counter(counter, &value) != 0, "there is no counter ", counter);
  return value;
}

tcc_call_counts countsOf(const Harness &h) {
  tcc_call_counts counts{sizeof counts};
  succeed(tcc_model_call_counts(h.model, &counts));
  return counts;
}

/// A fresh simulator under one environment variable.
struct Setting {
  Setting(const char *name, const char *value) : name(name) {
    setenv(name, value, 1);
    tcc_sim_reset();
  }
  ~Setting() {
    unsetenv(name);
    tcc_sim_reset();
  }
  const char *name;
};

/// The sample model, with the arguments of a forward call on up to two rows.
struct Sample : Harness {
  explicit Sample(tcc_options options = TCC_OPTIONS_INIT) : Harness(sampleModel(), options) {
    prepare();
  }
  tcc_status forward(CUstream stream = nullptr) const {
    std::array arguments{x, ids, y, picked};
    return tcc_model_call(model, 0, arguments.data(), &rows, saved, stream);
  }
  /// Calls with a saved block that is new for each `place`.
  void forwardAt(size_t place) {
    saved = blocks + 32 * place;
    succeed(forward());
  }
  int64_t calls() const { return held<int64_t>("calls")[0] - 100; }

  void *x = put({1, 0, 0, 1, 1, 1}), *ids = put<int64_t>({3, 1});
  void *y = put({0, 0, 0, 0}), *picked = allocate(8);
  char *blocks = static_cast<char *>(allocate(32000));
  void *saved = blocks;
  int64_t rows = 1;
};

/// A stream of the caller's, in device 0's context, which it makes current.
struct CallersStream {
  explicit CallersStream(unsigned flags = CU_STREAM_NON_BLOCKING) {
    CUcontext context = nullptr;
    ok(cuDevicePrimaryCtxRetain(&context, 0));
    ok(cuCtxPushCurrent(context));
    ok(cuStreamCreate(&handle, flags));
  }
  ~CallersStream() {
    cuStreamDestroy(handle);
    cuCtxPopCurrent(nullptr);
    cuDevicePrimaryCtxRelease(0);
  }
  void beginCapture() const { ok(cuStreamBeginCapture(handle, CU_STREAM_CAPTURE_MODE_GLOBAL)); }
  CUgraphExec endCapture() const {
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    ok(cuStreamEndCapture(handle, &graph));
    ok(cuGraphInstantiate(&executable, graph, 0));
    return executable;
  }
  CUstream handle = nullptr;
};

} // namespace

TEST_CASE_METHOD(Sample, "a call is captured on second sight, and then is one graph launch") {
  tcc_sim_reset_counters();
  succeed(forward());
  CHECK(simulated("graph_launches") == 0);
  succeed(forward());
  succeed(tcc_device_upload(device, x, Floats{0, 1, 0}.data(), 12, nullptr));
  succeed(forward());
  CHECK(get(y, 2) == Floats{12, 25});
  CHECK(calls() == 3);
  CHECK(simulated("graph_launches") == 2);
  CHECK(simulated("graph_nodes") == 2 * 5);
  tcc_call_counts counts = countsOf(*this);
  CHECK(counts.direct_calls == 1);
  CHECK(counts.replayed_calls == 2);
  CHECK(counts.captures == 1);
}

TEST_CASE_METHOD(Sample, "no graph is replayed once a pointer or a size has changed") {
  succeed(forward());
  succeed(forward());
  Floats expected{11, 24};
  SECTION("an input") {
    x = put({0, 0, 1});
    expected = {13, 26};
  }
  SECTION("an output") { y = allocate(8); }
  SECTION("the saved block") { saved = allocate(12); }
  SECTION("the workspace") { succeed(tcc_model_bind_workspace(model, allocate(512), 512)); }
  SECTION("state") {
    succeed(tcc_model_bind_state(model, "bias", put({0, 0}), 8, 1));
    expected = {1, 4};
  }
  SECTION("a size") {
    rows = 2;
    expected = {11, 24, 16, 35};
  }
  for (uint64_t replays : {1, 2}) {
    succeed(forward());
    CHECK(get(y, expected.size()) == expected);
    CHECK(countsOf(*this).replayed_calls == replays);
  }
}

TEST_CASE_METHOD(Sample, "backward replays for each saved block, whatever forward came between") {
  void *dy = put({1, 2}), *dx = allocate(12);
  for (float round : {1.0F, 2.0F, 3.0F}) {
    for (size_t block : {0, 1, 2}) {
      x = put({round, static_cast<float>(block), 0});
      forwardAt(block);
    }
    for (size_t block : {1, 2, 0}) {
      succeed(call(1, {dy, dx}, 1, blocks + 32 * block));
      auto second = static_cast<float>(block);
      CHECK(held("weight", tcc_model_gradient) ==
            Floats{round, second, 0, 2 * round, 2 * second, 0});
    }
  }
  CHECK(countsOf(*this).replayed_calls == 6);

  void *gradient = allocate(24);
  succeed(tcc_model_bind_gradient(model, "weight", gradient, 24));
  succeed(call(1, {dy, dx}, 1, blocks));
  CHECK(get(gradient, 6) == Floats{3, 0, 0, 6, 0, 0});
}

TEST_CASE_METHOD(Sample, "a replayed call still reports an index out of range") {
  succeed(forward());
  succeed(tcc_device_upload(device, ids, std::vector<int64_t>{9}.data(), 8, nullptr));
  succeed(forward());
  CHECK(countsOf(*this).replayed_calls == 1);
  CHECK_THAT(messageOf(tcc_model_check(model, nullptr), TCC_INDEX_OUT_OF_RANGE),
             Contains("model.py:7"));
}

TEST_CASE_METHOD(Sample, "moving pointers neither grow the cache nor thrash it") {
  constexpr size_t capacity = GraphCache::capacity;
  tcc_sim_reset_counters();
  SECTION("when none comes back") {
    for (size_t place = 0; place < 1000; ++place)
      forwardAt(place);
    CHECK(countsOf(*this).captures == 0);
  }
  SECTION("when they take turns, and are more than fit") {
    for (size_t call = 0; call < 10 * (capacity + 5); ++call)
      forwardAt(call % (capacity + 5));
    CHECK(countsOf(*this).captures == capacity);
    CHECK(countsOf(*this).replayed_calls == 9 * capacity);
  }
  SECTION("when each comes just twice") {
    for (size_t call = 0; call < 1000; ++call)
      forwardAt(call / 2);
    CHECK(countsOf(*this).captures > capacity);
    CHECK(countsOf(*this).captures <= capacity + 1000 / GraphCache::callsPerCapture);
  }
  SECTION("when a new one stays, and displaces the least recently used") {
    for (size_t call = 0; call < 2 * capacity + 1; ++call)
      forwardAt(call % capacity);
    for (size_t call = 0; call < GraphCache::callsPerCapture; ++call)
      forwardAt(capacity);
    CHECK(countsOf(*this).captures == capacity + 1);
    uint64_t direct = countsOf(*this).direct_calls;
    forwardAt(0);
    CHECK(countsOf(*this).direct_calls == direct);
    forwardAt(1);
    CHECK(countsOf(*this).direct_calls == direct + 1);
  }
  tcc_call_counts counts = countsOf(*this);
  CHECK(counts.cached_graphs <= capacity);
  CHECK(counts.cached_graphs == simulated("graphs_instantiated") - simulated("graphs_destroyed"));
  CHECK(std::cmp_equal(calls(), counts.direct_calls + counts.replayed_calls));
  tcc_model_destroy(std::exchange(model, nullptr));
  CHECK(simulated("graphs_instantiated") == simulated("graphs_destroyed"));
}

TEST_CASE("a capture that fails half way becomes a direct call, and is seldom tried again") {
  Setting setting("TCC_SIM_FAIL_CAPTURES", "1");
  Sample sample;
  for (int call = 0; call < 200; ++call)
    succeed(sample.forward());
  CHECK(sample.calls() == 200);
  CHECK(sample.get(sample.y, 2) == Floats{11, 24});
  tcc_call_counts counts = countsOf(sample);
  CHECK(counts.direct_calls == 200);
  CHECK(counts.failed_captures > 0);
  CHECK(counts.failed_captures <= GraphCache::capacity + 200 / GraphCache::callsPerCapture);
}

TEST_CASE("a graph holds the fallback where cuBLASLt has no epilogue") {
  Setting setting("TCC_SIM_NO_EPILOGUES", "1");
  Sample sample;
  for (int call = 0; call < 3; ++call)
    succeed(sample.forward());
  CHECK(sample.get(sample.y, 2) == Floats{11, 24});
  CHECK(countsOf(sample).replayed_calls == 2);
}

TEST_CASE("an option or a variable turns replay off") {
  bool byOption = GENERATE(true, false);
  Setting setting("TCC_NO_GRAPHS", byOption ? "0" : "1");
  tcc_options options = TCC_OPTIONS_INIT;
  options.flags = byOption ? TCC_NO_GRAPHS : 0;
  Sample sample(options);
  for (int call = 0; call < 3; ++call)
    succeed(sample.forward());
  CHECK(countsOf(sample).direct_calls == 3);
  CHECK(simulated("graphs_instantiated") == 0);

  setenv("TCC_NO_GRAPHS", "yes", 1);
  CHECK_THROWS_WITH(Sample(), Contains("TCC_NO_GRAPHS is 'yes', but must be 0 or 1"));
}

TEST_CASE_METHOD(Sample, "under the caller's capture, even a first call joins the caller's graph") {
  CallersStream stream(GENERATE(CU_STREAM_DEFAULT, CU_STREAM_NON_BLOCKING));
  int earlierCalls = GENERATE(0, 2);
  for (int call = 0; call < earlierCalls; ++call)
    succeed(forward(stream.handle));
  succeed(tcc_model_set_profiling(model, 1));
  uint64_t replayed = countsOf(*this).replayed_calls;

  stream.beginCapture();
  for (int call = 0; call < 3; ++call)
    succeed(forward(stream.handle));
  CUgraphExec graph = stream.endCapture();
  CHECK(countsOf(*this).replayed_calls == replayed);

  ok(cuGraphLaunch(graph, stream.handle));
  ok(cuGraphLaunch(graph, stream.handle));
  succeed(tcc_model_check(model, stream.handle));
  CHECK(calls() == earlierCalls + 6);
  CHECK(get(y, 2) == Floats{11, 24});
}

TEST_CASE_METHOD(Sample, "capturing and evicting leave the caller's capture elsewhere valid") {
  CallersStream stream;
  stream.beginCapture();
  for (size_t call = 0; call < 300; ++call)
    forwardAt(call / 2);
  CHECK(countsOf(*this).captures > GraphCache::capacity);
  CHECK_NOTHROW(stream.endCapture());
}

TEST_CASE_METHOD(Sample, "the legacy stream is refused while the caller captures a blocking one") {
  CallersStream stream(CU_STREAM_DEFAULT);
  stream.beginCapture();
  CHECK_THAT(messageOf(forward(), TCC_DEVICE_ERROR), Contains("legacy stream"));
  CHECK_NOTHROW(stream.endCapture());
}

TEST_CASE("threads capture and replay while others create, wait for and destroy models") {
  auto work = [] {
    tcc_call_counts total{};
    for (int round = 0; round < 5; ++round) {
      Sample sample;
      CallersStream stream;
      for (size_t call = 0; call < 60; ++call) {
        sample.saved = sample.blocks + 32 * (call / 3);
        succeed(sample.forward(stream.handle));
      }
      int64_t calls = 0;
      succeed(tcc_model_read_state(sample.model, "calls", &calls, sizeof calls));
      require(calls == 160 && sample.get(sample.y, 2) == Floats{11, 24}, "wrong results");
      total.replayed_calls += countsOf(sample).replayed_calls;
      total.failed_captures += countsOf(sample).failed_captures;
    }
    return total;
  };
  std::array<std::future<tcc_call_counts>, 3> threads;
  for (auto &thread : threads)
    thread = std::async(std::launch::async, work);
  uint64_t replayed = 0;
  for (auto &thread : threads) {
    tcc_call_counts counts = thread.get();
    replayed += counts.replayed_calls;
    CHECK(counts.failed_captures == 0);
  }
  CHECK(replayed > 0);
}

TEST_CASE_METHOD(Sample, "profiling times each step of direct calls, until it is turned off") {
  double seconds = 0;
  uint64_t timed = 0;
  messageOf(tcc_model_step_time(model, 0, 0, &seconds, nullptr), TCC_NOT_READY);
  succeed(tcc_model_set_profiling(model, 1));
  succeed(forward());
  succeed(forward());
  succeed(tcc_model_set_profiling(model, 0));
  succeed(forward());
  succeed(forward());
  CHECK(countsOf(*this).replayed_calls == 1);
  for (int step = 0; step < 5; ++step) {
    succeed(tcc_model_step_time(model, 0, step, &seconds, &timed));
    CHECK(seconds > 0);
    CHECK(timed == 2);
  }
  succeed(tcc_model_step_time(model, 1, 0, &seconds, &timed));
  CHECK(timed == 0);
  CHECK_THAT(messageOf(tcc_model_step_time(model, 0, 5, &seconds, nullptr)), Contains("step 5"));
}
