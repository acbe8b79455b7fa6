#include "Harness.h"

#include <dlfcn.h>
#include <future>

using namespace tcc::sim::test;

TEST_CASE("the library exports NVIDIA's versioned names, and none of its insides") {
  CHECK(dlsym(RTLD_DEFAULT, "cuMemAlloc_v2") != nullptr);
  CHECK(dlsym(RTLD_DEFAULT, "cublasLtMatmul") != nullptr);
  CHECK(dlsym(RTLD_DEFAULT, "_ZN3tcc3sim9simulatorEv") == nullptr);
}

TEST_CASE("the environment chooses the devices") {
  Session session({{"TCC_SIM_ARCH", "sm_86"}, {"TCC_SIM_DEVICES", "3"}});
  int value = 0;
  ok(cuDeviceGetCount(&value));
  CHECK(value == 3);
  ok(cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 2));
  CHECK(value == 6);
  fails(cuDeviceGet(&value, 3), CUDA_ERROR_INVALID_DEVICE, "no device 3");
}

TEST_CASE("a wrong setting fails cuInit, and says what is allowed") {
  auto [name, value, status, message] =
      GENERATE(table<const char *, const char *, int, std::string>({
          {"TCC_SIM_ARCH", "sm_75", CUDA_ERROR_INVALID_VALUE, "one of sm_80, sm_86, sm_89, sm_90"},
          {"TCC_SIM_SEED", "1x", CUDA_ERROR_INVALID_VALUE, "TCC_SIM_SEED is '1x'"},
          {"TCC_SIM_DEVICES", "0", CUDA_ERROR_NO_DEVICE, "TCC_SIM_DEVICES is 0"},
      }));
  tcc_sim_reset();
  setenv(name, value, 1);
  fails(cuInit(0), status, message);
  unsetenv(name);
  fails(cuCtxSynchronize(), CUDA_ERROR_NOT_INITIALIZED, "cuInit");
}

TEST_CASE("each thread has its own stack of contexts") {
  Session session;
  CUcontext second = nullptr;
  ok(cuDevicePrimaryCtxRetain(&second, 1));
  ok(cuCtxPushCurrent(second));
  CUdevice device = -1;
  ok(cuCtxGetDevice(&device));
  CHECK(device == 1);
  CHECK(std::async(std::launch::async, cuCtxSynchronize).get() == CUDA_ERROR_INVALID_CONTEXT);
  ok(cuCtxPopCurrent(nullptr));
  ok(cuCtxGetDevice(&device));
  CHECK(device == 0);
}

TEST_CASE("the last release of a context frees its memory") {
  Session session;
  allocate(100);
  useDevice(0);
  ok(cuDevicePrimaryCtxRelease(0));
  CHECK(counter("live_bytes") == 100);
  ok(cuDevicePrimaryCtxRelease(0));
  CHECK(counter("live_bytes") == 0);
  fails(cuCtxSynchronize(), CUDA_ERROR_CONTEXT_IS_DESTROYED, "released");
}

TEST_CASE("copies and fills stay within an allocation") {
  Session session;
  CUdeviceptr buffer = upload<uint16_t>({1, 2, 3, 4});
  ok(cuMemcpyDtoD(buffer + 4, buffer, 4));
  ok(cuMemsetD16(buffer + 2, 9, 1));
  std::vector<uint16_t> host = download<uint16_t>(buffer, 4);
  CHECK(host == std::vector<uint16_t>{1, 9, 1, 2});
  fails(cuMemcpyDtoH(host.data(), buffer + 2, 8), CUDA_ERROR_INVALID_VALUE, "out of bounds");
  fails(cuMemcpyDtoD(buffer + 2, buffer, 4), CUDA_ERROR_INVALID_VALUE, "overlap");
  fails(cuMemsetD32(buffer + 2, 0, 1), CUDA_ERROR_INVALID_VALUE, "misaligned");
  fails(cuMemFree(buffer + 2), CUDA_ERROR_INVALID_VALUE, "not the start");
  fails(cuMemAlloc(&buffer, 1ULL << 40), CUDA_ERROR_OUT_OF_MEMORY, "cannot allocate");
}

TEST_CASE("a pointer knows its allocation, from any context") {
  Session session;
  useDevice(1);
  CUdeviceptr buffer = allocate(1000);
  CHECK(buffer % 256 == 0);
  useDevice(0);
  CUdeviceptr base = 0;
  size_t bytes = 0;
  ok(cuMemGetAddressRange(&base, &bytes, buffer + 999));
  CHECK(base == buffer);
  CHECK(bytes == 1000);
  int ordinal = 0;
  ok(cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, buffer));
  CHECK(ordinal == 1);
  fails(cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, buffer + 1000),
        CUDA_ERROR_INVALID_VALUE, "no allocation");
}

TEST_CASE("only PTX that suits the device loads") {
  Session session({{"TCC_SIM_ARCH", "sm_86"}});
  CUmodule module = nullptr;
  auto load = [&](const std::string &version, const std::string &target) {
    std::string text = ".version " + version + "\n.target " + target + "\n.address_size 64\n";
    return cuModuleLoadData(&module, text.c_str());
  };
  fails(cuModuleLoadData(&module, "\177ELF\2"), CUDA_ERROR_NO_BINARY_FOR_GPU, "only PTX");
  fails(load("8.0", "sm_90"), CUDA_ERROR_INVALID_PTX, "sm_90 cannot run on sm_86");
  fails(load("8.0", "sm_80a"), CUDA_ERROR_INVALID_PTX, "sm_80a cannot run on sm_86");
  fails(load("9.9", "sm_80"), CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "9.9");
  ok(load("8.0", "sm_80"));
  CUfunction kernel = nullptr;
  fails(cuModuleGetFunction(&kernel, module, "absent"), CUDA_ERROR_NOT_FOUND, "'absent'");
  ok(cuModuleUnload(module));
  fails(cuModuleUnload(module), CUDA_ERROR_INVALID_HANDLE, "no module");
}

TEST_CASE("PTX that stops anywhere inside a kernel is refused") {
  Session session;
  std::string text =
      moduleText({"@!%p0 ld.global.v2.b32 {%r0, %r1}, [%a+-8]; /* */ .pragma \"x\";"});
  CUmodule module = nullptr;
  for (size_t length = text.find(".entry"); length <= text.rfind('}'); ++length)
    REQUIRE(cuModuleLoadData(&module, text.substr(0, length).c_str()) == CUDA_ERROR_INVALID_PTX);
}

TEST_CASE("arguments may come in one buffer") {
  Session session;
  CUfunction kernel = buildKernel({"st.global.b64 [%a], %b;"});
  std::array<uint64_t, 2> arguments{allocate(8), 42};
  size_t bytes = sizeof arguments;
  std::array<void *, 5> extra{CU_LAUNCH_PARAM_BUFFER_POINTER, arguments.data(),
                              CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes, CU_LAUNCH_PARAM_END};
  auto run = [&] {
    return cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, extra.data());
  };
  ok(run());
  CHECK(download<uint64_t>(arguments[0], 1)[0] == 42);
  bytes = 8;
  fails(run(), CUDA_ERROR_INVALID_VALUE, "takes 16 bytes of arguments");
}

TEST_CASE("two devices run at the same time") {
  Session session;
  // The kernel says that it has begun, then spins until told that the other has begun too.
  const Source handshake{R"(st.volatile.global.b32 [%a], 1;
                            spin: ld.volatile.global.b32 %r0, [%a+4];
                            setp.ne.u32 %p0, %r0, 1; @%p0 bra spin; bar.sync 0;)"};
  std::array<int *, 2> flags{};
  std::array<std::future<CUresult>, 2> runs;
  for (int ordinal : {0, 1}) {
    useDevice(ordinal);
    void *pinned = nullptr;
    CUcontext context = nullptr;
    ok(cuMemAllocHost(&pinned, 2 * sizeof(int)));
    ok(cuCtxGetCurrent(&context));
    flags[ordinal] = static_cast<int *>(pinned);
    runs[ordinal] = std::async(std::launch::async, [=, kernel = buildKernel(handshake)] {
      cuCtxSetCurrent(context);
      return launch(kernel, {}, pinned, pinned);
    });
  }
  for (int ordinal : {0, 1})
    while (std::atomic_ref(flags[ordinal][0]) != 1 &&
           runs[ordinal].wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
    }
  for (int *flag : flags)
    std::atomic_ref{flag[1]} = 1;
  for (auto &run : runs)
    CHECK(run.get() == CUDA_SUCCESS);
}
