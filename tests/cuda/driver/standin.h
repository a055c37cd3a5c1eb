// Steers and inspects the stand-in for the CUDA driver. Every function is thread-safe, and none
// but a launch counts as a call to the driver. docs/testing.md says what the stand-in checks.
//
// Python calls these through standin.py, less their prefix: `standin.set_late(1)`. The variables
// take plain numbers, and reach child processes too.
#pragma once

#include <cstddef>
#include <cstdint>

extern "C" {

/// Restores the settings that the process began with, finishes all work, and forgets injected
/// failures, counts and misuse. Contexts and whatever was allocated stay.
void standin_reset();

// The machine

/// From 0 to 8. The default is STANDIN_CUDA_DEVICES, else 2.
void standin_set_devices(int count);
int standin_devices();
/// The default is STANDIN_CUDA_CAPACITY, else 16 GiB.
void standin_set_capacity(int device, std::uint64_t bytes);
/// What other programs hold.
void standin_set_outside(int device, std::uint64_t bytes);
/// So much of each device's free memory is reported, and cannot be allocated. The default is
/// STANDIN_CUDA_UNUSABLE, else 0.
void standin_set_unusable(std::uint64_t bytes);
/// The host refuses to lock more than this. The default is STANDIN_CUDA_PINNED_CAPACITY, else 4
/// GiB.
void standin_set_pinned_capacity(std::uint64_t bytes);
/// Whether pinned memory is resident from the start, so that the system charges it unwritten. The
/// default is STANDIN_CUDA_PINNED_RESIDENT, else 1.
void standin_set_pinned_resident(int resident);
/// Whether devices offer GPUDirect RDMA. Without it, a chunk that asks for it is refused. The
/// default is STANDIN_CUDA_RDMA, else 1.
void standin_set_rdma(int offered);
/// The default is 2 MiB.
void standin_set_granule(std::uint64_t bytes);
/// Overrides a CUdevice_attribute of every device. Without 102 there is no virtual memory, and
/// without 103 no shareable descriptor.
void standin_set_attribute(int attribute, int value);
/// Whether devices can reach each other's memory. By default they can.
void standin_set_peers(int reachable);

// Time

/// On a late stream nothing runs, not a copy nor an event, until something waits for it. The
/// default for every stream is STANDIN_CUDA_LATE, else 0.
void standin_set_late(int late);
/// Overrides the default for one stream. Null is the default stream of the current context.
void standin_set_stream_late(void* stream, int late);
/// Late work runs once this many queries in a row have found it unfinished, so that polling ends.
/// The default is STANDIN_CUDA_PATIENCE, else 20. With 0 it stays late.
void standin_set_patience(std::uint64_t queries);
/// A held stream runs nothing even when something waits for it, like a collective whose partner is
/// missing. The wait lasts until another thread lets the stream go.
void standin_hold_stream(void* stream, int held);
/// Whether the calls that may wait for queued work do: cuMemUnmap and cuMemSetAccess, which the
/// header calls synchronous, and those that allocate plain memory or lock or unlock the host's.
/// cuMemFree always does. A wait ends lateness and so hides races: test both ways. The default is
/// STANDIN_CUDA_BLOCKING, else 0.
void standin_set_blocking(int blocking);
/// Runs what is queued on one stream, or on all.
void standin_finish_stream(void* stream);
void standin_finish();

// Uses of memory
//
// A copy, a fill or a kernel uses its memory until its stream has run it, so only late streams show
// much. Meanwhile it is misuse to unmap or free that memory. It is a race, which is misuse too but
// fails no call, if one side writes and
//   - another stream uses it, with no chain of events after the first use; or
//   - the host touches it, and it came from cuMemHostAlloc.
//
// Kernels compute nothing. The runtime's stand-in finds their uses in their arguments: see
// ../runtime/kernels.cpp. It takes most for writes, so two streams that only read one tensor can be
// blamed.

/// Whether races are reported. The default is STANDIN_CUDA_RACES, else 1.
void standin_set_races(int reported);

struct StandinUse {
  /// How likely `start` is to be a pointer. If no memory is there, the launch fails:
  enum class Doubt : std::uint8_t {
    none,   ///< always;
    some,   ///< if a device's memory was there once;
    stale,  ///< never.
  };

  std::uintptr_t start;
  std::size_t size;
  bool writes;
  Doubt doubt;
};

/// Queues a kernel, as a call of "cuLaunchKernel", and returns its result. `name` must stay valid.
int standin_launch(void* stream, const char* name, const StandinUse* uses, std::size_t count);
/// The same, for a kernel with one use.
int standin_use(void* stream, const void* start, std::size_t size, int writes);

// Failures and counts. A function is named without its version: "cuMemAlloc".

/// After `skip` more calls, the next `times` return `error`. With -1 they do so for ever.
void standin_fail(const char* function, int error, int skip, int times);
/// `watcher` gets the full name of each function as its call begins, and null as it ends. It runs
/// on the calling thread, which it may hold up. Null is no watcher.
void standin_watch(void (*watcher)(const char* function));
/// Calls to the functions that match a shell pattern, such as "cuMemMap", "cuEvent*" or "*".
std::uint64_t standin_calls(const char* pattern);
/// All calls that this thread has made.
std::uint64_t standin_calls_here();
/// How often a device's context has been created. With -1, any device's.
std::uint64_t standin_contexts_created(int device);
/// The device memory that this process holds.
std::uint64_t standin_used(int device);
/// The host memory that it has locked.
std::uint64_t standin_pinned();
/// As cudaMemoryType has it: 0 for pageable memory, 1 for pinned, 2 for a device's.
int standin_locate(const void* pointer, int* device);

// Verdicts. The text is empty if all is well, and valid until the thread next asks for one.

/// Returns and forgets the misuse so far, a line each. A process that exits with misuse that
/// nobody took has the status 70.
const char* standin_take_misuse();
/// What has been created and not destroyed, contexts aside: "2 handles, 1 events".
const char* standin_leaks();
}
