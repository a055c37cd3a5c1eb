// What kind of device to simulate.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <string>

#include "backend/backend.hpp"

namespace lowtide::sim {

/// The calls up to kSetPurgeable are memory calls, which `Backend::system_calls` counts.
enum class Call : std::uint8_t {
  kReserve,
  kUnreserve,
  kBack,
  kRelease,
  kMove,
  kCreate,
  kDestroy,
  kSetPurgeable,
  kBudget,
  kQuery,
  kCommit,
  kWait,
};

/// One value for each kind of call.
template <typename T>
class ByCall {
 public:
  T& operator[](Call call) { return values_[static_cast<std::size_t>(call)]; }
  const T& operator[](Call call) const { return values_[static_cast<std::size_t>(call)]; }

 private:
  std::array<T, static_cast<std::size_t>(Call::kWait) + 1> values_{};
};

struct Cost {
  std::chrono::nanoseconds per_call{0};
  std::chrono::nanoseconds per_mib{0};

  [[nodiscard]] std::chrono::nanoseconds of(std::size_t bytes) const {
    return per_call +
           std::chrono::nanoseconds(scale(bytes, static_cast<double>(per_mib.count()) / kMiB));
  }
};

/// Round figures that model no one driver: moving memory is cheaper than getting it anew.
inline ByCall<Cost> default_costs() {
  using std::chrono::microseconds;
  ByCall<Cost> costs;
  costs[Call::kBack] = costs[Call::kCreate] = {microseconds(20), microseconds(50)};
  costs[Call::kRelease] = costs[Call::kDestroy] = {microseconds(20), microseconds(10)};
  costs[Call::kMove] = {microseconds(5), microseconds(2)};
  return costs;
}

struct Spec {
  std::string name = "sim:0";
  std::size_t capacity = kGiB;
  /// The driver refuses memory beyond this multiple of the capacity.
  double overcommit = 1;
  /// The budget's ceiling as a multiple of the capacity, or 0 for none.
  double ceiling = 0;
  std::chrono::milliseconds budget_lifetime{0};
  std::size_t alignment = 256;
  Streams streams = Streams::kNone;
  /// As CUDA: memory calls may block, and there is a timeline of all the device's work.
  bool blocking = false;

  bool paged = true;
  std::size_t page_size = 2 * kMiB;
  std::size_t max_chunk = 0;  ///< With chunks, each of them counts as a call.
  std::size_t reservation = 16 * kGiB;

  bool heaped = false;
  std::size_t heap_granule = 64 * kKiB;
  std::size_t advertised_max_heap = 4 * kGiB;
  std::size_t real_max_heap = SIZE_MAX;
  bool purgeable = false;
  /// If not, blocks are found by `Pool::locate` alone.
  bool heaps_have_addresses = true;

  ByCall<Cost> costs = default_costs();
};

}  // namespace lowtide::sim
