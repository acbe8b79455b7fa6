/// The C API: devices, and groups of ranks.
#include "Api.h"
#include "Distributed/Group.h"
#include "Distributed/Launcher.h"

using namespace tcc;
using namespace tcc::runtime;

// NOLINTBEGIN(readability-identifier-naming): the names are those of the C header.

namespace {

Device &deviceOf(tcc_device *device) { return *TCC_NOT_NULL(device)->shared; }

} // namespace

tcc_status tcc_device_open(tcc_backend backend, int ordinal, tcc_device **out_device) {
  return guarded([&] {
    *TCC_NOT_NULL(out_device) = nullptr;
    *out_device = new tcc_device{Device::open(backend, ordinal)};
  });
}

void tcc_device_close(tcc_device *device) { delete device; }

tcc_backend tcc_device_backend(const tcc_device *device) {
  return device ? device->shared->backend() : TCC_BACKEND_DEFAULT;
}

int tcc_device_arch(const tcc_device *device) { return device ? device->shared->arch() : 0; }

const char *tcc_device_description(const tcc_device *device) {
  return device ? device->shared->description().c_str() : "no device";
}

tcc_status tcc_device_allocate(tcc_device *device, size_t bytes, void **out_memory) {
  return guarded([&] {
    *TCC_NOT_NULL(out_memory) = nullptr;
    *out_memory = toPointer(deviceOf(device).allocate(bytes, "the caller"));
  });
}

tcc_status tcc_device_free(tcc_device *device, void *memory) {
  return guarded([&] { deviceOf(device).free(toAddress(memory)); });
}

tcc_status tcc_device_upload(tcc_device *device, void *to, const void *from, size_t bytes,
                             tcc_stream stream) {
  return guarded([&] { deviceOf(device).upload(toAddress(to), from, bytes, stream); });
}

tcc_status tcc_device_download(tcc_device *device, void *to, const void *from, size_t bytes,
                               tcc_stream stream) {
  return guarded([&] { deviceOf(device).download(to, toAddress(from), bytes, stream); });
}

tcc_status tcc_device_synchronize(tcc_device *device, tcc_stream stream) {
  return guarded([&] { deviceOf(device).synchronize(stream); });
}

tcc_status tcc_launcher_rank(int *out_rank, int *out_size) {
  return guarded([&] {
    Launcher launcher = Launcher::fromEnvironment();
    if (out_rank)
      *out_rank = launcher.rank;
    if (out_size)
      *out_size = launcher.size;
  });
}

tcc_status tcc_group_join(const tcc_group_options *options, tcc_group **out_group) {
  return guarded([&] {
    *TCC_NOT_NULL(out_group) = nullptr;
    auto chosen =
        overlay<tcc_group_options>(TCC_GROUP_OPTIONS_INIT, options, "TCC_GROUP_OPTIONS_INIT");
    *out_group = new tcc_group{std::make_shared<Group>(chosen)};
  });
}

void tcc_group_leave(tcc_group *group) { delete group; }

int tcc_group_rank(const tcc_group *group) { return group ? group->shared->rank() : 0; }

int tcc_group_size(const tcc_group *group) { return group ? group->shared->size() : 1; }

tcc_status tcc_group_sum(tcc_group *group, double *values, size_t count) {
  return guarded([&] {
    if (group && count > 0)
      group->shared->combine({TCC_NOT_NULL(values), count}, abi::RankReduction::Sum);
  });
}

// NOLINTEND(readability-identifier-naming)
