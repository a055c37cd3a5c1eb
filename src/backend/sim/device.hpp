// A deterministic device with no hardware behind it, for tests and for replaying traces.
#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "backend/backend.hpp"
#include "backend/sim/all_work.hpp"
#include "backend/sim/audit.hpp"
#include "backend/sim/faults.hpp"
#include "backend/sim/memory.hpp"
#include "backend/sim/meter.hpp"
#include "backend/sim/sim_stream.hpp"
#include "backend/sim/spec.hpp"

namespace lowtide::sim {

/// Thread-safe. It must outlive its back ends, streams and clocks.
class Device {
 public:
  explicit Device(Spec spec = {}) : spec_(std::move(spec)), meter_(spec_.costs), memory_(spec_) {}

  /// Each back end is one kind of memory. All share the device's budget.
  [[nodiscard]] std::unique_ptr<Backend> backend();

  [[nodiscard]] std::shared_ptr<SimStream> stream(const StreamSpec& spec = {}) {
    auto made = std::make_shared<SimStream>(spec, meter_, faults_, audit_);
    if (spec_.blocking) all_work_.add(made);
    return made;
  }

  /// `hook` runs at the start of each call that may block, and can hold the call up or call the
  /// pool, as another thread could. Set it before the device is in use.
  void during_blocking_calls(std::function<void(Call)> hook) { hook_ = std::move(hook); }
  /// For the device's own parts.
  void begin_blocking_call(Call call);

  [[nodiscard]] Clock clock() const {
    return [this] { return meter_.now(); };
  }

  [[nodiscard]] const Spec& spec() const { return spec_; }
  Meter& meter() { return meter_; }
  Memory& memory() { return memory_; }
  Faults& faults() { return faults_; }
  Audit& audit() { return audit_; }
  AllWork& all_work() { return all_work_; }

 private:
  Spec spec_;
  Meter meter_;
  Memory memory_;
  Faults faults_;
  Audit audit_;
  AllWork all_work_;
  std::function<void(Call)> hook_;
};

}  // namespace lowtide::sim
