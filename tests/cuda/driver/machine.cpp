#include "machine.hpp"

#include <fnmatch.h>
#include <pthread.h>
#include <unistd.h>
#include <atomic>

#include <cstdio>

#include "standin.h"

namespace standin {
namespace {

constexpr int kMisuseStatus = 70;

struct Failure : std::exception {
  explicit Failure(Result result) : error(result) {}

  Result error;
};

std::uint64_t from_environment(const char* name, std::uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

void restore_settings(Machine& m) {
  m.settings = {
      .devices = static_cast<int>(from_environment("STANDIN_CUDA_DEVICES", 2)),
      .late = from_environment("STANDIN_CUDA_LATE", 0) != 0,
      .blocking = from_environment("STANDIN_CUDA_BLOCKING", 0) != 0,
      .races = from_environment("STANDIN_CUDA_RACES", 1) != 0,
      .rdma = from_environment("STANDIN_CUDA_RDMA", 1) != 0,
      .pinned_resident = from_environment("STANDIN_CUDA_PINNED_RESIDENT", 1) != 0,
      .pinned_capacity = from_environment("STANDIN_CUDA_PINNED_CAPACITY", std::uint64_t{4} << 30),
      .unusable = from_environment("STANDIN_CUDA_UNUSABLE", 0),
      .patience = from_environment("STANDIN_CUDA_PATIENCE", 20)};
  for (Device& device : m.devices) {
    device.capacity = from_environment("STANDIN_CUDA_CAPACITY", std::uint64_t{16} << 30);
    device.outside = 0;
    device.contexts_created = 0;
  }
}

Machine* start_machine() {
  auto* m = new Machine;  // Never destroyed: calls arrive while the process exits.
  restore_settings(*m);
  for (int device = 0; device < kMaxDevices; ++device)
    m->devices[device].legacy = std::make_shared<Stream>(Stream{.device = device, .legacy = true});
  pthread_atfork([] { machine().mutex.lock(); }, [] { machine().mutex.unlock(); },
                 [] {
                   machine().forked = machine().initialized;
                   machine().misuse.clear();
                   machine().mutex.unlock();
                 });
  return m;
}

[[gnu::destructor]] void fail_on_misuse() {
  const std::scoped_lock lock(machine().mutex);
  if (machine().misuse.empty()) return;
  std::fflush(nullptr);
  _exit(kMisuseStatus);
}

void admit(Function& function, Needs needs) {
  const Machine& m = machine();
  ++function.calls;
  ++this_thread().calls;
  require(!m.forked, kNotInitialized, "called in a child forked after cuInit");
  require(!this_thread().in_host_function, kNotPermitted, "called from a host function");
  if (m.exiting) fail(kDeinitialized);
  if (needs != Needs::nothing) require(m.initialized, kNotInitialized, "called before cuInit");
  if (needs == Needs::context) current_device();
  if (function.times == 0) return;
  if (function.skip > 0) {
    --function.skip;
    return;
  }
  if (function.times > 0) --function.times;
  fail(function.error);
}

/// Gives the control functions the machine for the length of one expression.
struct Locked {
  std::scoped_lock<std::mutex> lock{machine().mutex};
  Machine* operator->() const { return &machine(); }
};

const char* verdict(std::string text) {
  thread_local std::string kept;
  kept = std::move(text);
  return kept.c_str();
}

}  // namespace

Machine& machine() {
  static Machine* const instance = start_machine();
  return *instance;
}

Thread& this_thread() {
  thread_local Thread thread;
  return thread;
}

void fail(Result error) { throw Failure(error); }

void report(std::string_view who, std::string_view what) {
  const std::string line = std::string(who) + ": " + std::string(what) + "\n";
  std::fprintf(stderr, "CUDA misuse: %s", line.c_str());
  machine().misuse += line;
}

void misuse(Result error, std::string_view what) {
  report(this_thread().function, what);
  fail(error);
}

namespace {

std::atomic<void (*)(const char*)> the_watcher = nullptr;

Result run_locked(std::string_view function, Needs needs, const std::function<void()>& body) {
  const Locked m;
  this_thread().function = function = function.substr(0, function.find("_v"));
  try {
    admit(m->functions[std::string(function)], needs);
    body();
    return kSuccess;
  } catch (const Failure& failure) {
    return failure.error;
  }
}

}  // namespace

Result run_call(const char* function, Needs needs, const std::function<void()>& body) {
  const auto watcher = the_watcher.load();
  if (watcher != nullptr) watcher(function);
  const Result result = run_locked(function, needs, body);
  if (watcher != nullptr) watcher(nullptr);
  return result;
}

extern "C" {

void standin_watch(void (*watcher)(const char*)) { the_watcher = watcher; }

void standin_reset() {
  const Locked m;
  for (const auto& stream : m->busy) stream->held = false;
  finish_device(-1);
  restore_settings(machine());
  for (const auto& [handle, stream] : m->streams) stream->restore();
  for (const Device& device : m->devices) device.legacy->restore();
  m->functions.clear();
  m->misuse.clear();
}

void standin_set_devices(int count) {
  Locked()->settings.devices = std::clamp(count, 0, kMaxDevices);
}
int standin_devices() { return Locked()->settings.devices; }
void standin_set_capacity(int device, std::uint64_t bytes) {
  Locked()->devices.at(device).capacity = bytes;
}
void standin_set_outside(int device, std::uint64_t bytes) {
  Locked()->devices.at(device).outside = bytes;
}
void standin_set_unusable(std::uint64_t bytes) { Locked()->settings.unusable = bytes; }
void standin_set_pinned_capacity(std::uint64_t bytes) {
  Locked()->settings.pinned_capacity = bytes;
}
void standin_set_pinned_resident(int resident) {
  Locked()->settings.pinned_resident = resident != 0;
}
void standin_set_rdma(int offered) { Locked()->settings.rdma = offered != 0; }
void standin_set_blocking(int blocking) { Locked()->settings.blocking = blocking != 0; }
void standin_set_races(int reported) { Locked()->settings.races = reported != 0; }
void standin_set_granule(std::uint64_t bytes) { Locked()->settings.granule = bytes; }
void standin_set_attribute(int attribute, int value) {
  Locked()->settings.attributes[attribute] = value;
}
void standin_set_peers(int reachable) { Locked()->settings.peers = reachable != 0; }
void standin_set_patience(std::uint64_t queries) { Locked()->settings.patience = queries; }

void standin_set_late(int late) {
  const Locked m;
  m->settings.late = late != 0;
  advance();
}

void standin_set_stream_late(void* stream, int late) {
  const Locked m;
  stream_at(reinterpret_cast<Handle>(stream))->late = late != 0;
  advance();
}

void standin_hold_stream(void* stream, int held) {
  const Locked m;
  stream_at(reinterpret_cast<Handle>(stream))->held = held != 0;
  advance();
}

void standin_finish_stream(void* stream) {
  const Locked m;
  finish_stream(stream_at(reinterpret_cast<Handle>(stream)));
}

void standin_finish() {
  const Locked m;
  finish_device(-1);
}

void standin_fail(const char* function, int error, int skip, int times) {
  const Locked m;
  Function& entry = m->functions[function];
  entry = {entry.calls, static_cast<Result>(error), skip, times};
}

std::uint64_t standin_calls(const char* pattern) {
  const Locked m;
  std::uint64_t calls = 0;
  for (const auto& [name, function] : m->functions)
    if (fnmatch(pattern, name.c_str(), 0) == 0) calls += function.calls;
  return calls;
}

std::uint64_t standin_calls_here() { return this_thread().calls; }

std::uint64_t standin_contexts_created(int device) {
  const Locked m;
  if (device >= 0) return m->devices.at(device).contexts_created;
  std::uint64_t created = 0;
  for (const Device& each : m->devices) created += each.contexts_created;
  return created;
}

std::uint64_t standin_used(int device) { return Locked()->devices.at(device).used; }

std::uint64_t standin_pinned() {
  const Locked m;
  return pinned_bytes();
}

int standin_locate(const void* pointer, int* device) {
  const Locked m;
  const auto region = region_at(reinterpret_cast<Address>(pointer));
  if (!region) return 0;
  *device = region->backing ? region->backing->device() : 0;
  return region->backing ? 2 : 1;
}

const char* standin_take_misuse() { return verdict(std::exchange(Locked()->misuse, {})); }

const char* standin_leaks() {
  const Locked m;
  std::string text;
  const auto list = [&](std::size_t count, const char* what) {
    if (count != 0) text += (text.empty() ? "" : ", ") + std::to_string(count) + " " + what;
  };
  list(m->reservations.size(), "reservations");
  list(m->allocations.size(), "handles");
  list(m->regions.size(), "mappings or allocations");
  list(m->streams.size(), "streams");
  list(m->events.size(), "events");
  list(m->graphs.size() + m->executables.size(), "graphs");
  return verdict(text);
}
}

}  // namespace standin
