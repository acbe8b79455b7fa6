#include "Harness.h"

#include <fstream>
#include <sstream>

namespace tcc::sim::test {

void ok(int status) {
  if (status != 0)
    FAIL("status " << status << ": " << tcc_sim_last_fault());
}

void fails(int status, int expected, const std::string &messagePart) {
  INFO(tcc_sim_last_fault());
  CHECK(status == expected);
  CHECK_THAT(tcc_sim_last_fault(), Catch::Contains(messagePart));
}

Session::Session(std::map<std::string, std::string> variables) : environment(std::move(variables)) {
  for (const char *name : {"TCC_SIM_ARCH", "TCC_SIM_DEVICES", "TCC_SIM_SEED", "TCC_SIM_COUNTERS",
                           "TCC_SIM_NO_EPILOGUES", "TCC_SIM_TRANSACTIONS", "TCC_SIM_GLOBAL_RACES",
                           "TCC_SIM_FAIL_CAPTURES"})
    unsetenv(name);
  for (const auto &[name, value] : environment)
    setenv(name.c_str(), value.c_str(), 1);
  tcc_sim_reset();
  ok(cuInit(0));
  useDevice(0);
}

Session::~Session() {
  tcc_sim_reset();
  for (const auto &[name, value] : environment)
    unsetenv(name.c_str());
}

void useDevice(int ordinal) {
  CUcontext context = nullptr;
  ok(cuDevicePrimaryCtxRetain(&context, ordinal));
  ok(cuCtxSetCurrent(context));
}

CUdeviceptr allocate(size_t bytes) {
  CUdeviceptr address = 0;
  ok(cuMemAlloc(&address, bytes));
  return address;
}

namespace {

CUmodule load(const std::string &text) {
  CUmodule module = nullptr;
  ok(cuModuleLoadData(&module, text.c_str()));
  return module;
}

} // namespace

CUmodule loadCompiled(const std::string &name) {
  std::ostringstream text;
  text << std::ifstream(TCC_SIM_KERNEL_DIR "/" + name + ".ptx").rdbuf();
  return load(text.str());
}

CUfunction findKernel(CUmodule module, const std::string &name) {
  CUfunction kernel = nullptr;
  ok(cuModuleGetFunction(&kernel, module, name.c_str()));
  return kernel;
}

std::string moduleText(const Source &source) {
  return ".version 8.0\n.target sm_80\n.address_size 64\n" + source.declarations +
         "\n.visible .entry probe(.param .u64 a, .param .u64 b) " + source.directives + R"( {
  .reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<8>, %t; .reg .b64 %d<8>, %a, %b, %at, %bt;
  ld.param.u64 %a, [a]; ld.param.u64 %b, [b];
  mov.u32 %t, %tid.x; mad.wide.u32 %at, %t, 4, %a; mad.wide.u32 %bt, %t, 4, %b;
)" + source.body +
         "\n}\n";
}

CUfunction buildKernel(const Source &source) {
  return findKernel(load(moduleText(source)), "probe");
}

CUresult probe(const Source &source, Shape shape) {
  return launch(buildKernel(source), shape, allocate(4096), allocate(4096));
}

std::vector<uint32_t> resultsOf(Source source, unsigned threads) {
  source.body += "\nst.global.b32 [%at], %r0;";
  CUdeviceptr results = allocate(threads * sizeof(uint32_t));
  ok(launch(buildKernel(source), {threads}, results, upload(std::vector<uint32_t>(1024))));
  return download<uint32_t>(results, threads);
}

uint64_t counter(const char *name) {
  uint64_t value = 0;
  REQUIRE(tcc_sim_counter(name, &value) == 1);
  return value;
}

} // namespace tcc::sim::test
