// The state of the pretended machine, and the frame that every driver function runs in.
#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "abi.hpp"
#include "backing.hpp"

namespace standin {

inline constexpr int kMaxDevices = 8;

constexpr std::size_t round_up(std::size_t size, std::size_t unit) {
  return (size + unit - 1) / unit * unit;
}

// Memory

struct Allocation {
  std::shared_ptr<Backing> backing;
  AllocationProperties properties;
  int references = 1;
};

/// Addresses with memory behind them.
struct Region {
  enum class Kind : std::uint8_t { mapped, allocated, opened, pinned, registered };

  Kind kind;
  Address start;
  std::size_t size;
  std::shared_ptr<Backing> backing;  ///< Null for the host's memory.
  Handle handle = 0;                 ///< Of what was mapped.
  std::shared_ptr<Allocation> allocation;
  std::array<int, kMaxDevices> access{};
  int in_flight = 0;  ///< Uses by work that is queued or being captured.
  int opens = 1;
  std::uint64_t inode = 0;  ///< Of what was opened.

  [[nodiscard]] Address end() const { return start + size; }
};
using Regions = std::vector<std::shared_ptr<Region>>;

/// Bytes of a device's memory, or of pinned memory, that an operation reads or writes.
struct Use {
  Address start;
  std::size_t size;
  bool writes;
  Regions regions;

  [[nodiscard]] Address end() const { return start + size; }
  [[nodiscard]] bool overlaps(Address from, Address to) const { return start < to && from < end(); }
};

// Work

struct Stream;

/// A vector clock: how many of each stream's operations are known to come first, by its serial.
using Order = std::map<std::uint64_t, std::uint64_t>;

/// A stream's work up to a count of operations.
struct Point {
  std::shared_ptr<Stream> stream;
  std::uint64_t count = 0;
  Order order;
};

struct Operation {
  std::function<void()> run;
  std::vector<Use> uses;
  const char* name = "";
  std::vector<Point> after;
  bool on_host = false;  ///< Runs on a thread of its own, and may block.
};

/// Checks an operation's addresses. A graph does so again at every launch.
using Recipe = std::function<Operation()>;
using Graph = std::vector<Recipe>;
/// How many of each stream's captured operations come before some point of a capture.
using Progress = std::map<const Stream*, std::uint64_t>;

struct Capture {
  Handle graph;
  int mode;
  const Stream* origin;
  std::thread::id thread = std::this_thread::get_id();
  Graph recipes;
  Regions uses;
  bool invalidated = false;
  bool ended = false;
};

struct Stream {
  int device = 0;
  unsigned flags = 0;
  int priority = 0;
  bool legacy = false;
  std::uint64_t id = 0;
  std::uint64_t serial = 0;  ///< Given with its first operation.
  Order order;               ///< Of its last operation.
  std::optional<bool> late;
  bool held = false;
  std::deque<Operation> queue;
  std::uint64_t completed = 0;
  std::uint64_t demanded = 0;  ///< So many operations run even if the stream is late.
  std::uint64_t queries = 0;
  bool on_host = false;  ///< The first operation is running.
  std::shared_ptr<Capture> capture;
  Progress progress;

  [[nodiscard]] std::uint64_t submitted() const { return completed + queue.size(); }
  void restore() {
    late.reset();
    held = false;
  }
};

/// The legacy stream and the blocking streams of its device wait for each other.
inline bool implicitly_ordered(const Stream& one, const Stream& other) {
  return one.device == other.device && one.legacy != other.legacy &&
         ((one.flags | other.flags) & kStreamNonBlocking) == 0;
}

struct Event {
  int device = 0;
  unsigned flags = 0;
  Point point;
  std::shared_ptr<std::chrono::steady_clock::time_point> time;
  std::shared_ptr<Capture> capture;
  Progress progress;
};

// The machine

struct Device {
  std::size_t capacity = 0;
  std::size_t outside = 0;
  std::size_t used = 0;
  int retained = 0;  ///< The primary context exists while this is positive.
  std::uint64_t contexts_created = 0;
  std::array<bool, kMaxDevices> peers{};
  std::shared_ptr<Stream> legacy;
  std::map<std::thread::id, std::shared_ptr<Stream>> per_thread;

  [[nodiscard]] std::size_t available() const {
    return capacity - std::min(capacity, used + outside);
  }
};

struct Settings {
  int devices = 0;
  std::size_t granule = std::size_t{2} << 20;
  bool peers = true;
  bool late = false;
  bool blocking = false;
  bool races = true;
  bool rdma = true;
  bool pinned_resident = true;
  std::size_t pinned_capacity = 0;
  std::size_t unusable = 0;
  std::uint64_t patience = 0;
  std::map<int, int> attributes;
};

struct Function {
  std::uint64_t calls = 0;
  Result error = kSuccess;
  int skip = 0;
  int times = 0;
};

struct Machine {
  std::mutex mutex;
  std::condition_variable_any progressed;

  Settings settings;
  bool initialized = false;
  bool forked = false;
  bool exiting = false;
  std::map<std::string, Function, std::less<>> functions;
  std::string misuse;

  std::array<Device, kMaxDevices> devices;
  Handle next_handle = 0x1000;
  std::map<Address, std::size_t> reservations;
  std::map<Address, std::shared_ptr<Region>> regions;
  std::set<std::pair<Address, Address>> vacated;  ///< Where a device's memory has been.
  std::map<Handle, std::shared_ptr<Allocation>> allocations;
  std::map<Handle, std::shared_ptr<Stream>> streams;
  Handle destroyed_stream = 0;  ///< The next stream gets this, even if the last one's work runs on.
  std::vector<std::shared_ptr<Stream>> busy;
  std::map<Handle, Event> events;
  std::vector<std::shared_ptr<Capture>> captures;
  std::map<Handle, Graph> graphs;
  std::map<Handle, Graph> executables;

  Handle issue() { return next_handle += 16; }
};

struct Thread {
  /// A stack of devices, as only primary contexts exist. It needs no destructor, so that calls
  /// may arrive while a thread ends.
  std::array<int, 32> contexts{};
  std::size_t depth = 0;
  int capture_mode = kCaptureGlobal;
  bool in_host_function = false;
  std::string_view function;
  std::uint64_t calls = 0;
};

// machine.cpp

Machine& machine();
Thread& this_thread();

/// Ends the call with an error that a correct program may meet.
[[noreturn]] void fail(Result error);
/// Logs a fault that a real driver would not notice.
void report(std::string_view who, std::string_view what);
/// Ends the call with an error, and logs it as the caller's fault.
[[noreturn]] void misuse(Result error, std::string_view what);
inline void require(bool condition, Result error, std::string_view what) {
  if (!condition) misuse(error, what);
}

enum class Needs : std::uint8_t { nothing, init, context };

/// Runs a driver function: under the lock, counted, and unless a failure is injected.
Result run_call(const char* function, Needs needs, const std::function<void()>& body);

/// It allocates nothing before the watcher has been told.
template <typename Body>
Result call(const char* function, Needs needs, const Body& body) {
  return run_call(function, needs, std::cref(body));
}

template <typename Object>
Object& find(std::map<Handle, Object>& objects, Handle handle) {
  const auto found = objects.find(handle);
  require(found != objects.end(), kInvalidHandle, "the handle is unknown, or was destroyed");
  return found->second;
}

// devices.cpp

Device& device_at(int ordinal);
int current_device();
int device_of(Handle context);
Handle context_of(int device);
int attribute(int which);

// memory.cpp

std::shared_ptr<Region> region_at(Address address);
bool is_reserved(Address address, std::size_t size);
std::size_t pinned_bytes();
Address allocate(int device, std::size_t size);
void deallocate(Address address);

// streams.cpp

std::shared_ptr<Stream> stream_at(Handle handle);
/// Queues the operation, or captures it.
void submit(const std::shared_ptr<Stream>& stream, const Recipe& recipe);
/// Runs whatever may run now.
void advance();
/// Waits with the lock released.
void finish(const Point& point);
void finish_stream(const std::shared_ptr<Stream>& stream);
/// With -1, every device.
void finish_device(int device);
/// For the calls that may wait for a device's work.
void may_block(int device);

// races.cpp

/// Reports the queued work of other streams that `operation` races with.
void check_races(const Stream& stream, const Operation& operation);
/// Makes the host fault on the pinned memory that a newly queued operation uses.
void guard_from_host(const Operation& operation);
/// Lifts that for an operation that is about to run.
void open_to_host(const Operation& operation);
/// Restores it, once the operation has left its queue, for the work that remains.
void guard_again(const Operation& finished);

// capture.cpp

/// For the calls that a thread's capture mode may prohibit.
void forbid_if_capturing();
/// For the calls that conflict with this capture in any mode.
void forbid(const std::shared_ptr<Capture>& capture, Result error, std::string_view what);
/// For the calls that wait for all of a context's work.
void forbid_while_capturing(int device);
/// The legacy stream waits for blocking streams, which it cannot while they capture.
void forbid_implicit_wait(const Stream& stream);
void capture(Stream& stream, const Recipe& recipe);
void join_capture(Stream& stream, const Event& event);

}  // namespace standin
