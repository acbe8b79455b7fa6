#include "TestFiles.h"
#include "tcc/Driver/Compile.h"
#include "tcc/Runtime/Abi.h"
#include "tcc/Support/SharedLibrary.h"

#include <catch2/catch.hpp>

#include <barrier>
#include <future>

namespace tcc::test {
namespace {

constexpr int features = 8;
constexpr int classes = 4;

/// (x @ w) squared, with a gradient for w alone.
std::string modelText(int batch) {
  return concatenate("!x = !prim.tensor<[", batch, ", ", features, "], f32>\n",
                     "!w = !prim.tensor<[", features, ", ", classes, "], f32>\n",
                     "!y = !prim.tensor<[", batch, ", ", classes, "], f32>\n", R"(
func.func @forward(%x: !x {prim.port = #prim.port<input "x">},
                   %w: !w {prim.port = #prim.port<parameter "w", requires_grad = true>}) -> !y {
  %p = prim.matmul %x, %w : (!x, !w) -> !y
  %y = prim.mul %p, %p : !y
  return %y : !y
})");
}

void must(tcc_status status) {
  if (status != TCC_OK)
    fail(tcc_last_error());
}

/// One shard of a batch, with its own compile and its own device.
class Replica {
public:
  Replica(int ordinal, int batch) : ordinal(ordinal), batch(batch) {}

  /// Returns the bytes of the library.
  std::string build() const {
    std::ostringstream messages;
    bool built = compile({.models = {{folder.write("model.mlir", modelText(batch))}},
                          .mode = Mode::Grad,
                          .archs = {{80}},
                          .emit = Form::SharedLibrary,
                          .output = library()},
                         messages);
    require(built, messages.str());
    return std::string(MappedFile(library()).bytes());
  }

  /// Returns w's gradient, where x is all ordinal + 1, and w and the output's gradient all 1.
  std::vector<float> differentiate() {
    const tcc_program *program =
        *SharedLibrary({library()}).get<const tcc_program *>(abi::libraryProgramSymbol);
    tcc_options options = TCC_OPTIONS_INIT;
    must(tcc_device_open(TCC_BACKEND_SIM, ordinal, &options.device));
    device.reset(options.device);
    tcc_model *created = nullptr;
    must(tcc_model_create(program, &options, &created));
    std::unique_ptr<tcc_model, void (*)(tcc_model *)> model(created, tcc_model_destroy);

    std::vector<float> w(size_t{features} * classes, 1);
    size_t bytes = w.size() * sizeof(float);
    must(tcc_model_write_state(created, "w", w.data(), bytes));
    tcc_memory_info memory{sizeof memory};
    must(tcc_program_memory(program, nullptr, &memory));
    void *saved = filled(static_cast<int>(memory.saved_bytes / sizeof(float)), 0);
    void *x = filled(batch * features, static_cast<float>(ordinal + 1));
    std::array forward = {x, filled(batch * classes, 0)};
    std::array backward = {x, filled(batch * classes, 1)};
    must(tcc_model_call(created, 0, forward.data(), nullptr, saved, nullptr));
    must(tcc_model_call(created, 1, backward.data(), nullptr, saved, nullptr));
    must(tcc_model_check(created, nullptr));

    void *gradient = nullptr;
    must(tcc_model_gradient(created, "w", &gradient, nullptr));
    must(tcc_device_download(device.get(), w.data(), gradient, bytes, nullptr));
    return w;
  }

  std::vector<float> expectedGradient() const {
    int x = ordinal + 1;
    return std::vector(size_t{features} * classes,
                       static_cast<float>(batch * x * 2 * features * x));
  }

private:
  std::filesystem::path library() const { return folder.path / "model.so"; }

  void *filled(int count, float value) {
    std::vector<float> values(count, value);
    void *memory = nullptr;
    must(tcc_device_allocate(device.get(), count * sizeof(float), &memory));
    must(tcc_device_upload(device.get(), memory, values.data(), count * sizeof(float), nullptr));
    return memory;
  }

  int ordinal;
  int batch;
  Folder folder;
  std::unique_ptr<tcc_device, void (*)(tcc_device *)> device{nullptr, tcc_device_close};
};

// Under DataParallel, torch.compile's replicas tripped over each other's thread-local fake state.
TEST_CASE("DataParallel: two threads compile and run at once on two simulated devices") {
  std::array<Replica, 2> replicas = {Replica(0, 3), Replica(1, 2)};
  std::barrier together(2);
  auto work = [&](Replica *replica) {
    auto leave = [](std::barrier<> *barrier) { barrier->arrive_and_drop(); };
    std::unique_ptr<std::barrier<>, decltype(leave)> evenOnFailure(&together);
    together.arrive_and_wait();
    std::string library = replica->build();
    together.arrive_and_wait();
    return std::pair(library, replica->differentiate());
  };
  std::array threads = {std::async(std::launch::async, work, &replicas[0]),
                        std::async(std::launch::async, work, &replicas[1])};
  std::array results = {threads[0].get(), threads[1].get()};

  for (size_t index = 0; index < replicas.size(); ++index) {
    CHECK(results[index].second == replicas[index].expectedGradient());
    bool sameAsCompiledAlone = results[index].first == replicas[index].build();
    CHECK(sameAsCompiledAlone);
  }
}

} // namespace
} // namespace tcc::test
