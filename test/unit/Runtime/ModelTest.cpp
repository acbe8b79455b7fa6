#include "Cuda/CudaDevice.h"
#include "Cuda/Libraries.h"
#include "Harness.h"
#include "Program.h"

#include <catch2/catch.hpp>

#include <atomic>
#include <future>
#include <thread>

using namespace tcc;
using namespace tcc::test;
using Catch::Contains;

namespace {

/// The arguments of one forward call on one row.
struct Row {
  Row(const Harness &h, const Floats &values, int64_t id = 0)
      : x(h.put(values)), ids(h.put<int64_t>({id})), y(h.allocate(8)), picked(h.allocate(4)),
        saved(h.allocate(12)) {}
  tcc_status forward(const Harness &h) const { return h.call(0, {x, ids, y, picked}, 1, saved); }
  void *x, *ids, *y, *picked, *saved;
};

struct Simulator {
  SharedLibrary library = runtime::loadDriver(TCC_BACKEND_SIM);
  TCC_IMPORT(tcc_sim_counter);
  TCC_IMPORT(cuCtxGetCurrent);
  TCC_IMPORT(cuStreamCreate);
  TCC_IMPORT(cuStreamDestroy);

  uint64_t liveBytes() const {
    uint64_t bytes = 0;
    require(tcc_sim_counter("live_bytes", &bytes) != 0, "the simulator does not count memory");
    return bytes;
  }
};

} // namespace

TEST_CASE("forward and backward run at the size of each call") {
  Harness h;
  h.prepare();
  void *y = h.allocate(16), *picked = h.allocate(8), *dx = h.allocate(24), *saved = h.allocate(24);
  succeed(h.call(0, {h.put({1, 0, 0, 1, 1, 1}), h.put<int64_t>({3, 1}), y, picked}, 2, saved));
  succeed(h.call(1, {h.put({1, 0, 2, 1}), dx}, 2, saved));
  succeed(tcc_model_check(h.model, nullptr));
  CHECK(h.get(y, 4) == Floats{11, 24, 16, 35});
  CHECK(h.get(picked, 2) == Floats{8, 6});
  CHECK(h.get(dx, 6) == Floats{1, 2, 3, 6, 9, 12});
  CHECK(h.held("head", tcc_model_gradient) == Floats{3, 2, 2, 1, 1, 1});

  succeed(h.call(0, {nullptr, nullptr, nullptr, nullptr}, 0, nullptr));
  succeed(h.call(1, {nullptr, nullptr}, 0, nullptr));
  CHECK(h.held("weight", tcc_model_gradient) == Floats(6, 0));
  CHECK(h.held<int64_t>("calls")[0] == 102);
}

TEST_CASE("several forward calls can await their backward") {
  Harness h;
  h.prepare();
  Row first(h, {1, 2, 3}), second(h, {7, 8, 9});
  succeed(first.forward(h));
  succeed(second.forward(h));
  succeed(h.call(1, {h.put({1, 0}), h.allocate(12)}, 1, first.saved));
  CHECK(h.held("weight", tcc_model_gradient) == Floats{1, 2, 3, 0, 0, 0});
}

TEST_CASE("a call allocates nothing, and a model leaves neither memory nor a context behind") {
  Simulator simulator;
  // An open device keeps the context, whose end would otherwise free any leak.
  auto device = runtime::Device::open(TCC_BACKEND_SIM, 0);
  uint64_t before = simulator.liveBytes();
  {
    Harness h;
    h.prepare();
    Row row(h, {1, 2, 3});
    uint64_t prepared = simulator.liveBytes();
    CHECK(prepared > before);
    succeed(row.forward(h));
    CHECK(simulator.liveBytes() == prepared);
  }
  CHECK(simulator.liveBytes() == before);
  CUcontext current = nullptr;
  REQUIRE(simulator.cuCtxGetCurrent(&current) == CUDA_SUCCESS);
  CHECK(current == nullptr);
}

TEST_CASE("a call runs on the caller's stream") {
  Simulator simulator;
  Harness h;
  h.prepare();
  Row row(h, {1, 0, 0});
  runtime::Device::Scope scope(*h.device->shared);
  CUstream stream = nullptr;
  REQUIRE(simulator.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS);
  std::vector<void *> arguments = {row.x, row.ids, row.y, row.picked};
  int64_t n = 1;
  succeed(tcc_model_call(h.model, 0, arguments.data(), &n, row.saved, stream));
  succeed(tcc_model_check(h.model, stream));
  CHECK(h.get(row.y, 2) == Floats{11, 24});
  simulator.cuStreamDestroy(stream);
}

TEST_CASE("an index out of range is reported once, with its line") {
  Harness h;
  h.prepare();
  succeed(Row(h, {1, 2, 3}, 4).forward(h));
  CHECK_THAT(messageOf(tcc_model_check(h.model, nullptr), TCC_INDEX_OUT_OF_RANGE),
             Catch::StartsWith("model.py:7: an index is out of range in forward"));
  CHECK(tcc_model_check(h.model, nullptr) == TCC_OK);
}

TEST_CASE("a faulty call runs nothing") {
  Harness h;
  h.prepare();
  Row row(h, {1, 2, 3});
  auto forward = [&](void *x, void *y, void *saved, int64_t n = 1) {
    return messageOf(h.call(0, {x, row.ids, y, row.picked}, n, saved));
  };
  void *weight = nullptr;
  succeed(tcc_model_state(h.model, "weight", &weight, nullptr));
  CHECK_THAT(forward(nullptr, row.y, row.saved), Contains("input 'x' is null"));
  CHECK_THAT(forward(row.x, row.y, nullptr), Contains("the saved block is null"));
  CHECK_THAT(forward(row.x, static_cast<char *>(row.y) + 4, row.saved),
             Contains("output 'y' is not aligned"));
  CHECK_THAT(forward(row.x, row.x, row.saved), Contains("overlaps") && Contains("input 'x'"));
  CHECK_THAT(forward(row.x, static_cast<char *>(weight) + 16, row.saved),
             Contains("parameter 'weight' overlaps output 'y'"));
  CHECK_THAT(forward(row.x, row.y, row.saved, 9), Contains("is 9, but must be at most 8"));
  CHECK_THAT(forward(row.x, row.y, row.saved, 7), Contains("rule n != 7"));
  CHECK_THAT(messageOf(h.call(2, {}, 1, nullptr)), Contains("no entry point 2"));
  CHECK(h.held<int64_t>("calls")[0] == 100);
  CHECK(h.call(0, {weight, row.ids, row.y, row.picked}, 1, row.saved) == TCC_OK); // Both are read.
}

TEST_CASE("state, gradients and workspace can be the caller's") {
  tcc_options options = TCC_OPTIONS_INIT;
  options.flags = TCC_EXTERNAL_STATE | TCC_EXTERNAL_GRADIENTS | TCC_EXTERNAL_WORKSPACE;
  Harness h(sampleModel(), options);
  Row row(h, {1, 1, 1});
  auto notReady = [&] { return messageOf(row.forward(h), TCC_NOT_READY); };
  CHECK_THAT(notReady(), Contains("tcc_model_bind_state"));
  CHECK_THAT(messageOf(tcc_model_bind_state(h.model, "bias", row.x, 12, 1)),
             Contains("takes 8 bytes, not 12"));
  succeed(tcc_model_bind_state(h.model, "head", h.put({1, 1, 1, 2, 2, 2}), 24, 1));
  succeed(tcc_model_bind_state(h.model, "table", h.put({0, 0, 0, 0}), 16, 1));
  succeed(tcc_model_bind_state(h.model, "calls", h.put<int64_t>({0}), 8, 1));
  succeed(tcc_model_bind_state(h.model, "bias", h.allocate(8), 8, 0));
  CHECK_THAT(notReady(), Contains("parameter 'bias' has no value"));
  succeed(tcc_model_write_state(h.model, "bias", Floats{1, 2}.data(), 8));
  CHECK_THAT(notReady(), Contains("needs 512 bytes of workspace"));
  succeed(tcc_model_bind_workspace(h.model, h.allocate(512), 512));
  succeed(row.forward(h));
  CHECK(h.get(row.y, 2) == Floats{4, 8});

  auto backward = [&] { return h.call(1, {row.y, h.allocate(12)}, 1, row.saved); };
  CHECK_THAT(messageOf(backward(), TCC_NOT_READY), Contains("tcc_model_bind_gradient"));
  void *gradient = h.allocate(24);
  succeed(tcc_model_bind_gradient(h.model, "weight", gradient, 24));
  succeed(backward());
  CHECK(h.get(gradient, 6) == Floats{4, 4, 4, 8, 8, 8});
}

TEST_CASE("shared state is one memory, and outlives the model that made it") {
  auto donor = std::make_unique<Harness>();
  tcc_options options = TCC_OPTIONS_INIT;
  options.share_state = donor->model;
  Harness h(sampleModel(), options);
  donor->prepare();
  succeed(Row(*donor, {1, 2, 3}).forward(*donor));

  Tables other;
  other.program.ports = other.keep<abi::Port>({other.port(TCC_ROLE_BUFFER, "bias", TCC_F16, {2})});
  CHECK_THROWS_WITH(Harness(other, options), Contains("f16[2] here and f32[2] in the other"));

  donor.reset();
  CHECK(h.held<int64_t>("calls")[0] == 101);
}

TEST_CASE("random state starts from the object's seed") {
  Harness h;
  CHECK(h.held<int64_t>("random") == std::vector<int64_t>{42, 0});
  succeed(tcc_model_set_seed(h.model, 7));
  CHECK(h.held<int64_t>("random") == std::vector<int64_t>{7, 0});
}

TEST_CASE("threads run models at once, on one device or on two") {
  auto work = [](float value, int ordinal) {
    Harness h(sampleModel(), TCC_OPTIONS_INIT, ordinal);
    h.prepare();
    Row row(h, {value, 0, 0});
    for (int i = 0; i < 20; ++i)
      succeed(row.forward(h));
    return h.get(row.y, 2);
  };
  auto other = std::async(std::launch::async, work, 2.0F, GENERATE(0, 1));
  CHECK(work(1, 0) == Floats{11, 24});
  CHECK(other.get() == Floats{12, 28});
}

TEST_CASE("of several threads in one model, all but one are refused") {
  Harness h;
  h.prepare();
  Row row(h, {1, 0, 0});
  std::atomic<int64_t> done = 0, refused = 0, failed = 0;
  auto work = [&] {
    while (done < 20 || (refused == 0 && done < 100'000)) {
      tcc_status status = row.forward(h);
      ++(status == TCC_OK ? done : status == TCC_IN_USE ? refused : failed);
      std::this_thread::yield();
    }
  };
  int64_t before = h.held<int64_t>("calls")[0];
  std::vector<std::jthread> threads;
  std::generate_n(std::back_inserter(threads), 8, [&] { return std::jthread(work); });
  threads.clear();
  CHECK((refused > 0 && failed == 0));
  CHECK(h.held<int64_t>("calls")[0] == before + done);
  CHECK(h.get(row.y, 2) == Floats{11, 24});
}

TEST_CASE("objects that cannot run here are refused") {
  Tables t = sampleModel();
  t.program.version = abi::version + 1;
  CHECK_THROWS_WITH(Harness(t), Contains("this runtime reads up to version"));
  t.program.version = abi::oldestVersion - 1;
  CHECK_THROWS_WITH(Harness(t), Contains("predates tcc's first release; compile the model again"));

  t = sampleModel();
  t.program.entries =
      t.keep<abi::Entry>({{"forward",
                           {},
                           t.keep<abi::Step>({{static_cast<abi::StepKind>(
                               99)}})}}); // NOLINT(clang-analyzer-optin.core.EnumCastOutOfRange)
  CHECK_THROWS_WITH(Harness(t), Contains("a step of kind 99"));

  t = sampleModel();
  abi::Image ptx = t.program.modules[0].images[1];
  ptx.arch = 990;
  t.program.modules = t.keep<abi::Module>({{t.keep<abi::Image>({ptx})}});
  Harness h;
  tcc_options options = TCC_OPTIONS_INIT;
  options.device = h.device;
  tcc_model *model = nullptr;
  CHECK_THAT(messageOf(tcc_model_create(t.handle(), &options, &model), TCC_INCOMPATIBLE),
             Contains("compile it with --arch=sm_"));
}

TEST_CASE("a table from an older compiler reads as zero where it lacks a field") {
  std::vector<int64_t> rows = {1, 2};
  abi::Table<abi::Argument> table{rows.data(), 2, sizeof(int64_t)};
  CHECK(table[0].written == 0);
  CHECK(table[1].port == 2);
}

TEST_CASE("a program from an older compiler reads as zero past its end") {
  Tables t = trainingModel();
  CHECK(runtime::tablesOf(t.handle()).settings.count == 1);
  t.program.version = 3;
  CHECK(runtime::tablesOf(t.handle()).settings.count == 0);
  CHECK(runtime::tablesOf(t.handle()).entries.count == 2);
}

TEST_CASE("the device helpers refuse what is not theirs") {
  Harness h;
  void *memory = h.allocate(4);
  succeed(tcc_device_free(h.device, memory));
  CHECK_THAT(messageOf(tcc_device_free(h.device, memory)), Contains("already free"));
  CHECK_THAT(messageOf(tcc_device_allocate(h.device, size_t{1} << 60, &memory), TCC_OUT_OF_MEMORY),
             Contains("cannot allocate"));
  CHECK(messageOf(tcc_device_synchronize(nullptr, nullptr)) == "device is null");
  tcc_device *device = nullptr;
  CHECK_THAT(messageOf(tcc_device_open(TCC_BACKEND_SIM, 99, &device)), Contains("no device 99"));
}
