// lowtide._core: the C++ interface, name for name. The build generates its stub from these
// bindings.

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <string>
#include <vector>

#include "advisor.hpp"
#include "cuda.hpp"
#include "job.hpp"
#include "live.hpp"
#include "lowtide/lowtide.h"
#include "lowtide/lowtide.hpp"
#include "lowtide/thread.hpp"
#include "numpy.hpp"
#include "python_callback.hpp"
#include "recording.hpp"
#include "released_gil.hpp"
#include "stages.hpp"
#include "traces.hpp"

namespace nb = nanobind;

namespace lowtide::python {
namespace {

void bind_stats(nb::module_& module) {
  nb::class_<Counter>(module, "Counter")
      .def_ro("current", &Counter::current)
      .def_ro("peak", &Counter::peak)
      .def_ro("total", &Counter::total);

  nb::class_<Stats>(module, "Stats")
      .def_ro("blocks", &Stats::blocks)
      .def_ro("requested", &Stats::requested)
      .def_ro("allocated", &Stats::allocated)
      .def_ro("reserved", &Stats::reserved)
      .def_ro("pending", &Stats::pending)
      .def_ro("held", &Stats::held)
      .def_ro("cached", &Stats::cached)
      .def_ro("stranded", &Stats::stranded)
      .def_ro("hits", &Stats::hits)
      .def_ro("misses", &Stats::misses)
      .def_ro("retries", &Stats::retries)
      .def_ro("failures", &Stats::failures)
      .def_ro("system_calls", &Stats::system_calls)
      .def_ro("moved", &Stats::moved)
      .def_ro("spilled", &Stats::spilled)
      .def_ro("stalled_ns", &Stats::stalled_ns);

  nb::class_<Usage>(module, "Usage")
      .def_ro("capacity", &Usage::capacity)
      .def_ro("used", &Usage::used)
      .def_ro("limit", &Usage::limit)
      .def_ro("under_pressure", &Usage::under_pressure)
      .def_ro("source", &Usage::source);

  module.def("format_bytes", &format_bytes, nb::arg("size"));
}

void bind_settings(nb::module_& module) {
  nb::class_<SettingInfo>(module, "SettingInfo")
      .def_ro("name", &SettingInfo::name)
      .def_ro("variable", &SettingInfo::variable)
      .def_ro("help", &SettingInfo::help);

  nb::class_<SettingState>(module, "SettingState")
      .def_ro("name", &SettingState::name)
      .def_ro("value", &SettingState::value)
      .def_ro("source", &SettingState::source);

  module.def("setting_table", [] {
    const auto table = setting_table();
    return std::vector<SettingInfo>(table.begin(), table.end());
  });
  module.def("enable_spilling", [](const nb::bytes& folder) {
    const std::string chosen = enable_spilling({folder.c_str(), folder.size()});
    return nb::bytes(chosen.data(), chosen.size());
  });
  module.def("check_environment", &check_environment);
}

void configure(Pool& pool, const std::map<std::string, std::string>& values) {
  Settings settings;
  for (const auto& [name, value] : values) settings.push_back({.name = name, .value = value});
  pool.configure(settings);
}

Subscription subscribe(Pool& pool, std::uint64_t token, bool last_resort) {
  return pool.subscribe(last_resort ? Event::kLastResort : Event::kPressure, PythonCallback(token));
}

void bind_callbacks(nb::module_& module) {
  nb::class_<Subscription>(module, "Subscription").def("reset", &Subscription::reset);
  module.def(
      "set_dispatcher", &PythonCallback::set_dispatcher, nb::arg("dispatcher"),
      nb::sig(
          "def set_dispatcher(dispatcher: collections.abc.Callable[[int, int], None]) -> None"));
  module.def("close_dispatcher", &PythonCallback::close);
  module.def("trim_stack", &trim_stack);
}

void bind_pool(nb::module_& module) {
  // Calls that only read keep the GIL: they are brief, and retaking it can take milliseconds.
  nb::class_<Pool>(module, "Pool")
      .def_prop_ro("device", &Pool::device)
      .def("stats", &Pool::stats)
      .def("usage", &Pool::usage)
      .def("reset_peaks", &Pool::reset_peaks)
      .def("settings", &Pool::settings)
      .def("subscribe", &subscribe, nb::arg("token"), nb::arg("last_resort"))
      .def("configure", &configure, nb::arg("settings"), nb::call_guard<ReleasedGil>())
      .def("under_pressure", [](const Pool& pool) { return pool.usage().under_pressure; })
      .def("release", &Pool::release, nb::arg("size"), nb::call_guard<ReleasedGil>())
      .def("collect", &Pool::collect, nb::call_guard<ReleasedGil>())
      .def("empty_cache", &Pool::empty_cache, nb::call_guard<ReleasedGil>());

  module.def("shared_pool", &shared_pool, nb::arg("device"), nb::rv_policy::reference);
  module.def("serves_malloc", &serves_malloc);
  module.def("shared_pools", &shared_pools, nb::rv_policy::reference);
}

}  // namespace
}  // namespace lowtide::python

NB_MODULE(_core, module) {
  // A daemon thread may still hold a pool at exit, which nanobind would report as a leak.
  nb::set_leak_warnings(false);
  module.attr("version") = lowtide_version();
  lowtide::python::bind_stats(module);
  lowtide::python::bind_settings(module);
  lowtide::python::bind_callbacks(module);
  lowtide::python::bind_pool(module);
  lowtide::python::bind_job(module);
  lowtide::python::bind_live(module);
  lowtide::python::bind_stages(module);
  lowtide::python::bind_advisor(module);
  lowtide::python::bind_numpy(module);
  lowtide::python::bind_cuda(module);
  lowtide::python::bind_recording(module);
  lowtide::python::bind_traces(module);
}
