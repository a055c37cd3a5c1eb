// The part of a stage that runs on every entry and exit. The GIL guards all of its state.

#include "stages.hpp"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <utility>
#include <vector>

#include "lowtide/live.hpp"
#include "lowtide/pool.hpp"
#include "lowtide/scope.hpp"
#include "lowtide/spill.hpp"
#include "recording.hpp"
#include "resident.hpp"

namespace nb = nanobind;

namespace lowtide::python {
namespace {

/// The RSS during a stage. The true peak lies between `peak` and `upper_bound`.
struct Resident {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t peak = 0;
  std::uint64_t upper_bound = 0;
};

/// What happened on the host during one run of a stage, or during all of its runs.
struct StageTotals {
  std::uint64_t count = 0;
  double seconds = 0;
  bool managed = false;
  ScopeFigures pool{};
  Resident rss;
  SpillTotals spilling;

  void add(const StageTotals& run) {
    if (count == 0) {
      pool.start = run.pool.start;
      rss.start = run.rss.start;
    }
    count += run.count;
    seconds += run.seconds;
    managed = managed || run.managed;
    spilling.bytes += run.spilling.bytes;
    spilling.stalled_ns += run.spilling.stalled_ns;
    pool.end = run.pool.end;
    pool.peak = std::max(pool.peak, run.pool.peak);
    pool.allocated += run.pool.allocated;
    pool.freed += run.pool.freed;
    pool.peak_reserved = std::max(pool.peak_reserved, run.pool.peak_reserved);
    rss.end = run.rss.end;
    rss.peak = std::max(rss.peak, run.rss.peak);
    rss.upper_bound = std::max(rss.upper_bound, run.rss.upper_bound);
  }
};

/// Measures the host from construction to `close`.
class StageTimer {
 public:
  StageTimer() : scope_(shared_pool()) {
    totals_.count = 1;
    totals_.rss.start = totals_.rss.peak = sample_rss();
    running().push_back(this);
  }
  ~StageTimer() { std::erase(running(), this); }

  StageTimer(const StageTimer&) = delete;
  StageTimer& operator=(const StageTimer&) = delete;

  /// Reads the RSS, and counts the reading towards the peak of every running timer.
  static std::uint64_t sample_rss() {
    const std::uint64_t rss = resident_bytes();
    for (StageTimer* timer : running())
      timer->totals_.rss.peak = std::max(timer->totals_.rss.peak, rss);
    return rss;
  }

  /// The figures so far or, once closed, the final ones.
  StageTotals read(bool managed) {
    if (!closed_) update(scope_.figures(), managed);
    return totals_;
  }

  const StageTotals& close(bool managed) {
    update(scope_.close(), managed);
    closed_ = true;
    std::erase(running(), this);
    return totals_;
  }

  [[nodiscard]] bool is_open() const { return !closed_; }

 private:
  using Clock = std::chrono::steady_clock;

  static std::vector<StageTimer*>& running() {
    // Never destroyed: daemon threads outlive static destructors.
    static auto* const kTimers = new std::vector<StageTimer*>;
    return *kTimers;
  }

  void update(const ScopeFigures& pool, bool managed) {
    totals_.seconds = std::chrono::duration<double>(Clock::now() - started_).count();
    totals_.managed = managed;
    totals_.pool = pool;
    const SpillTotals spilling = spill_totals();
    totals_.spilling = {spilling.bytes - spilling_at_start_.bytes,
                        spilling.stalled_ns - spilling_at_start_.stalled_ns};
    Resident& rss = totals_.rss;
    rss.end = sample_rss();
    rss.upper_bound = resident_record();
    // If the process reached a new high during the run, the kernel's figure is the exact peak.
    if (rss.upper_bound > peak_at_start_) rss.peak = std::max(rss.peak, rss.upper_bound);
  }

  PeakScope scope_;
  std::uint64_t peak_at_start_ = resident_record();
  SpillTotals spilling_at_start_ = spill_totals();
  Clock::time_point started_ = Clock::now();
  StageTotals totals_;
  bool closed_ = false;
};

/// All finished runs of one name under one path of parents.
struct Node {
  StageTotals host;
  nb::typed<nb::dict, nb::str, nb::any> accelerators;
  nb::typed<nb::dict, nb::str, Node> children;
};

/// One opening of a stage. Its parent is the nearest run that is open throughout it, so stages
/// that overlap are siblings, and can do so for ever without deepening the tree.
class Run : public StageTimer {
 public:
  /// `latest` is None, or the run that this thread or task opened last, which may have closed.
  Run(nb::str name, nb::object latest)
      : name_(std::move(name)), parent_(std::move(latest)), shown_(show()) {}

  /// Adds the run to the tree and returns its node, or None if it has finished before.
  nb::object finish(bool managed, Node& root) {
    if (!is_open()) return nb::none();
    const StageTotals& totals = close(managed);
    recorded_.end();
    shown_.close();
    nb::object own = node(root);
    nb::inst_ptr<Node>(own)->host.add(totals);
    return own;
  }

  /// The run's `RunWatches`, which measure the accelerators, or None.
  nb::any watching = nb::borrow<nb::any>(Py_None);

 private:
  /// Returns the nearest open ancestor, and drops the references to closed ones.
  Run* open_parent() {
    while (!parent_.is_none()) {
      Run& parent = nb::cast<Run&>(parent_);
      if (parent.is_open()) return &parent;
      parent_ = nb::object(parent.parent_);
    }
    return nullptr;
  }

  OpenStage show() {
    const Run* parent = open_parent();
    return {utf8_of(name_), parent != nullptr ? &parent->shown_ : nullptr};
  }

  nb::object node(Node& root) {
    Run* parent = open_parent();
    const nb::dict siblings =
        parent == nullptr ? root.children : nb::inst_ptr<Node>(parent->node(root))->children;
    PyObject* found = PyDict_GetItemWithError(siblings.ptr(), name_.ptr());
    if (found != nullptr) return nb::borrow(found);
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    return siblings.attr("setdefault")(name_, Node());
  }

  nb::str name_;
  nb::object parent_;
  RecordedStage recorded_{name_};
  OpenStage shown_;
};

void bind_figures(nb::module_& module) {
  nb::class_<ScopeFigures>(module, "ScopeFigures")
      .def_ro("start", &ScopeFigures::start)
      .def_ro("end", &ScopeFigures::end)
      .def_ro("peak", &ScopeFigures::peak)
      .def_ro("allocated", &ScopeFigures::allocated)
      .def_ro("freed", &ScopeFigures::freed)
      .def_ro("peak_reserved", &ScopeFigures::peak_reserved);

  nb::class_<Resident>(module, "Resident")
      .def_ro("start", &Resident::start)
      .def_ro("end", &Resident::end)
      .def_ro("peak", &Resident::peak)
      .def_ro("upper_bound", &Resident::upper_bound);

  nb::class_<StageTotals>(module, "StageTotals")
      .def_ro("count", &StageTotals::count)
      .def_ro("seconds", &StageTotals::seconds)
      .def_ro("managed", &StageTotals::managed)
      .def_prop_ro("spilled", [](const StageTotals& of) { return of.spilling.bytes; })
      .def_prop_ro("stalled_ns", [](const StageTotals& of) { return of.spilling.stalled_ns; })
      .def_ro("pool", &StageTotals::pool)
      .def_ro("rss", &StageTotals::rss);
}

}  // namespace

void bind_stages(nb::module_& module) {
  bind_figures(module);

  nb::class_<PeakScope>(module, "PeakScope")
      .def(nb::init<Pool&>(), nb::arg("pool"))
      .def("figures", &PeakScope::figures);

  nb::class_<StageTimer>(module, "StageTimer").def(nb::init<>()).def("read", &StageTimer::read);

  nb::class_<Node>(module, "Node")
      .def(nb::init<>())
      .def_ro("host", &Node::host)
      .def_ro("accelerators", &Node::accelerators)
      .def_ro("children", &Node::children);

  nb::class_<Run, StageTimer>(module, "Run")
      .def(nb::init<nb::str, nb::object>(), nb::arg(), nb::arg().none())
      .def("finish", &Run::finish,
           nb::sig("def finish(self, managed: bool, root: Node, /) -> Node | None"))
      .def_prop_ro("is_open", &Run::is_open)
      .def_rw("watching", &Run::watching);

  module.def("resident_record", &resident_record);
  module.def("sample_rss", &StageTimer::sample_rss);
}

}  // namespace lowtide::python
