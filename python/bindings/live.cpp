#include "live.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "call_sites.hpp"
#include "lowtide/leaks.hpp"
#include "lowtide/live.hpp"
#include "python_callback.hpp"
#include "released_gil.hpp"

namespace nb = nanobind;

namespace lowtide::python {
namespace {

/// Reads a field that another process wrote, and that may be in any encoding.
template <typename Owner>
auto raw(std::string Owner::* field) {
  return [field](const Owner& of) { return nb::bytes((of.*field).data(), (of.*field).size()); };
}

const PythonCallback* observer = nullptr;  // Never destroyed.

void introspect(std::uint64_t token) {
  observer = new PythonCallback(token);
  set_introspection({[] { observer->post(); }, &python_call_sites});
}

std::size_t calling_file(const std::vector<nb::bytes>& files) {
  std::vector<Frame> stack;
  stack.reserve(files.size());
  for (const nb::bytes& file : files) stack.push_back({.file = {file.c_str(), file.size()}});
  return calling_frame(stack);
}

void bind_views(nb::module_& module) {
  nb::class_<DeviceView>(module, "DeviceView")
      .def(nb::init<>())
      .def_rw("name", &DeviceView::name)
      .def_ro("managed", &DeviceView::managed)
      .def_rw("allocated", &DeviceView::allocated)
      .def_rw("reserved", &DeviceView::reserved)
      .def_rw("cached", &DeviceView::cached)
      .def_rw("peak_allocated", &DeviceView::peak_allocated)
      .def_rw("peak_reserved", &DeviceView::peak_reserved)
      .def_ro("limit", &DeviceView::limit)
      .def_ro("budget", &DeviceView::budget)
      .def_rw("capacity", &DeviceView::capacity)
      .def_ro("hits", &DeviceView::hits)
      .def_ro("misses", &DeviceView::misses)
      .def_ro("spilled", &DeviceView::spilled)
      .def_ro("stalled_ns", &DeviceView::stalled_ns)
      .def_ro("failures", &DeviceView::failures);

  nb::class_<ProcessView>(module, "ProcessView")
      .def_ro("pid", &ProcessView::pid)
      .def_ro("rank", &ProcessView::rank)
      .def_prop_ro("command", raw(&ProcessView::command))
      .def_prop_ro("stage", raw(&ProcessView::stage))
      .def_ro("stopped", &ProcessView::stopped)
      .def_ro("rss", &ProcessView::rss)
      .def_ro("parts", &ProcessView::parts)
      .def_ro("devices", &ProcessView::devices);

  nb::class_<JobView>(module, "JobView")
      .def_ro("root", &JobView::root)
      .def_ro("budget", &JobView::budget)
      .def_ro("used", &JobView::used)
      .def_ro("processes", &JobView::processes);

  const auto make = [](Viewer* self, std::optional<int> job_of) {
    new (self) Viewer({.job_of = job_of});
  };
  nb::class_<Viewer>(module, "Viewer")
      .def("__init__", make, nb::arg("job_of") = nb::none())
      .def("look", &Viewer::look, nb::call_guard<ReleasedGil>());
}

void bind_growth(nb::module_& module) {
  nb::enum_<Trend>(module, "Trend")
      .value("flat", Trend::kFlat)
      .value("levelled", Trend::kLevelled)
      .value("unclear", Trend::kUnclear)
      .value("growing", Trend::kGrowing);

  nb::class_<Growth>(module, "Growth")
      .def_ro("trend", &Growth::trend)
      .def_ro("size", &Growth::bytes)
      .def_ro("blocks", &Growth::blocks)
      .def_ro("rate", &Growth::rate);

  nb::class_<Frame>(module, "Frame")
      .def_prop_ro("file", raw(&Frame::file))
      .def_ro("line", &Frame::line)
      .def_prop_ro("function", raw(&Frame::function));

  nb::class_<GrownLine, Growth>(module, "GrownLine")
      .def_ro("device", &GrownLine::device)
      .def_ro("frame", &GrownLine::frame)
      .def_ro("stack", &GrownLine::stack);

  nb::class_<GrownPart, Growth>(module, "GrownPart").def_ro("name", &GrownPart::name);

  nb::class_<GrownProcess, Growth>(module, "GrownProcess")
      .def_ro("pid", &GrownProcess::pid)
      .def_prop_ro("command", raw(&GrownProcess::command));
}

void bind_search(nb::module_& module) {
  nb::class_<LeakReport> report(module, "LeakReport");
  nb::enum_<LeakReport::Verdict>(report, "Verdict")
      .value("none", LeakReport::Verdict::kNone)
      .value("cannot_tell", LeakReport::Verdict::kCannotTell)
      .value("tensors", LeakReport::Verdict::kTensors)
      .value("outside", LeakReport::Verdict::kOutside)
      .value("other_process", LeakReport::Verdict::kOtherProcess);
  nb::enum_<LeakReport::Obstacle>(report, "Obstacle")
      .value("none", LeakReport::Obstacle::kNone)
      .value("no_pool", LeakReport::Obstacle::kNoPool)
      .value("stopped", LeakReport::Obstacle::kStopped)
      .value("ended", LeakReport::Obstacle::kEnded)
      .value("too_many_blocks", LeakReport::Obstacle::kTooManyBlocks);
  report.def_ro("verdict", &LeakReport::verdict)
      .def_ro("obstacle", &LeakReport::obstacle)
      .def_prop_ro("command", raw(&LeakReport::command))
      .def_ro("seconds", &LeakReport::seconds)
      .def_ro("allocations", &LeakReport::allocations)
      .def_ro("lines", &LeakReport::lines)
      .def_ro("parts", &LeakReport::parts)
      .def_ro("processes", &LeakReport::processes);

  const auto make = [](LeakSearch* self, int pid, double seconds) {
    new (self) LeakSearch(pid, std::chrono::duration<double>(seconds));
  };
  nb::class_<LeakSearch>(module, "LeakSearch")
      .def("__init__", make, nb::arg("pid"), nb::arg("seconds"))
      .def("step", &LeakSearch::step, nb::call_guard<ReleasedGil>())
      .def("report", &LeakSearch::report);
}

}  // namespace

void bind_live(nb::module_& module) {
  bind_views(module);
  bind_growth(module);
  bind_search(module);
  module.def("calling_frame", &calling_file, nb::arg("files"));
  module.def("show_process", &show_process);
  module.def("introspect", &introspect, nb::arg("token"));
  module.def(
      "show_observed_devices",
      [](const std::vector<DeviceView>& devices) { show_observed_devices(devices); },
      nb::arg("devices"), nb::call_guard<ReleasedGil>());
}

}  // namespace lowtide::python
