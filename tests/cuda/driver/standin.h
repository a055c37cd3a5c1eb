// Steers and inspects the stand-in for the CUDA driver. Every function is thread-safe, and none
// counts as a call to the driver. docs/cuda.md says what the stand-in checks.
#pragma once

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
/// The default is 2 MiB.
void standin_set_granule(std::uint64_t bytes);
/// Overrides a CUdevice_attribute of every device. Without 102 there is no virtual memory, and
/// without 103 no shareable descriptor.
void standin_set_attribute(int attribute, int value);
/// Whether devices can reach each other's memory. By default they can.
void standin_set_peers(int reachable);

// Time

/// On a late stream nothing runs, not even an event, until something waits for it. The default
/// for every stream is STANDIN_CUDA_LATE, else 0.
void standin_set_late(int late);
/// Overrides the default for one stream. Null is the default stream of the current context.
void standin_set_stream_late(void* stream, int late);
/// Late work runs once this many queries in a row have found it unfinished, so that polling ends.
/// The default is 20, and 0 is never.
void standin_set_patience(std::uint64_t queries);
/// Runs what is queued on one stream, or on all.
void standin_finish_stream(void* stream);
void standin_finish();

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
