#include "example.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void die(const char *format, ...) {
  va_list values;
  va_start(values, format);
  fputs("error: ", stderr);
  vfprintf(stderr, format, values);
  fputc('\n', stderr);
  va_end(values);
  exit(1);
}

void check(tcc_status status) {
  if (status != TCC_OK)
    die("%s", tcc_last_error());
}

void *reallocate(void *memory, size_t bytes) {
  memory = realloc(memory, bytes);
  if (!memory)
    die("out of memory, asking for %zu bytes", bytes);
  return memory;
}

tcc_device *open_device(void) {
  const tcc_backend backend = getenv("TCC_DEVICE") ? TCC_BACKEND_DEFAULT : TCC_BACKEND_AUTO;
  tcc_device *device;
  int rank;
  check(tcc_device_open(backend, TCC_RANK_DEVICE, &device));
  check(tcc_launcher_rank(&rank, NULL));
  const char *const places[] = {[TCC_BACKEND_CUDA] = "on the GPU",
                                [TCC_BACKEND_SIM] = "in the simulator",
                                [TCC_BACKEND_CPU] = "on the CPU"};
  if (rank == 0)
    printf("running %s: %s\n", places[tcc_device_backend(device)], tcc_device_description(device));
  return device;
}

void *on_device(tcc_device *device, const void *values, size_t bytes) {
  void *memory;
  check(tcc_device_allocate(device, bytes, &memory));
  if (values)
    check(tcc_device_upload(device, memory, values, bytes, NULL));
  return memory;
}

size_t input_size(const tcc_program *program, const char *name, int axis) {
  for (int port = 0; port < tcc_program_port_count(program); ++port) {
    tcc_port_info info = {.struct_size = sizeof info};
    check(tcc_program_port(program, port, &info));
    if (info.role == TCC_ROLE_INPUT && strcmp(info.name, name) == 0 && axis < info.rank) {
      int64_t shape[info.rank];
      check(tcc_program_port_shape(program, port, NULL, shape, NULL));
      return (size_t)shape[axis];
    }
  }
  die("the model has no input '%s' with an axis %d", name, axis);
}
