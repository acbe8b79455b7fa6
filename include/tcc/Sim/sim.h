/* What libtcc_sim offers beside NVIDIA's entry points. See docs/simulator.md. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Why the calling thread's latest failed driver or cuBLASLt call failed, or "" if none has. The
 * text lasts until the next call that fails on this thread. */
const char *tcc_sim_last_fault(void);

/* Confines the next cuLaunchKernel of the calling thread to these ranges of global memory, and to
 * its module's own variables. The arrays are copied. */
void tcc_sim_next_launch_extents(const uint64_t *addresses, const uint64_t *bytes, size_t count);

/* Measurements that cost time or memory, and so are off until asked for. */
#define TCC_SIM_MEASURE_LAUNCHES 1u     /* a record of each launch and library call */
#define TCC_SIM_MEASURE_FOOTPRINT 2u    /* kernel_bytes and library_bytes */
#define TCC_SIM_MEASURE_TRANSACTIONS 4u /* sectors and bank_conflicts */

/* Chooses the measurements for later launches, on all devices. */
void tcc_sim_measure(unsigned measurements);

/* Reads a total by its name. Returns 0 if the name is unknown or not being measured, else 1. */
int tcc_sim_counter(const char *name, uint64_t *out_value);

/* The records of TCC_SIM_MEASURE_LAUNCHES, oldest first. A name is the kernel's or the library
 * function's, and lasts until the counters are reset; it is NULL for an index out of range. */
size_t tcc_sim_launch_count(void);
const char *tcc_sim_launch_name(size_t index);
int tcc_sim_launch_counter(size_t index, const char *name, uint64_t *out_value);

/* Makes the calling thread's `number`th call from now, to the driver or a library, fail with the
 * CUresult `status`, or the library's like of it. A call that releases something still does so. 0
 * makes none fail. Returns how many calls the last request still had to go: 0 if it has happened.
 */
uint64_t tcc_sim_fail_call(uint64_t number, int status);

/* The streams, events, modules and graphs of all devices, and the references to their contexts. */
uint64_t tcc_sim_live_objects(void);

/* Zeroes the totals and drops the records. */
void tcc_sim_reset_counters(void);

/* Destroys all devices, handles and counters; the next cuInit reads the environment again. No other
 * thread may be using the simulator. */
void tcc_sim_reset(void);

#ifdef __cplusplus
}
#endif
