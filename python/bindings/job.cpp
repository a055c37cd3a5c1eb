#include "job.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "lowtide/job.hpp"
#include "lowtide/pool.hpp"
#include "lowtide/reservation.hpp"
#include "released_gil.hpp"

namespace nb = nanobind;

namespace lowtide::python {
namespace {

void bind_account(nb::module_& module) {
  nb::class_<MemoryParts>(module, "MemoryParts")
      .def_ro("tensors", &MemoryParts::tensors)
      .def_ro("shared", &MemoryParts::shared)
      .def_ro("mapped_clean", &MemoryParts::mapped_clean)
      .def_ro("mapped_written", &MemoryParts::mapped_written)
      .def_ro("other", &MemoryParts::other)
      .def_ro("code", &MemoryParts::code)
      .def_prop_ro("budgeted", &MemoryParts::budgeted)
      .def_prop_ro("total", &MemoryParts::total);

  nb::class_<PoolFigures>(module, "PoolFigures")
      .def(nb::init<>())
      .def_rw("device", &PoolFigures::device)
      .def_rw("allocated", &PoolFigures::allocated)
      .def_rw("reserved", &PoolFigures::reserved)
      .def_rw("cached", &PoolFigures::cached)
      .def_rw("peak_allocated", &PoolFigures::peak_allocated)
      .def_rw("peak_reserved", &PoolFigures::peak_reserved)
      .def_rw("hits", &PoolFigures::hits)
      .def_rw("misses", &PoolFigures::misses)
      .def_ro("spilled", &PoolFigures::spilled)
      .def_ro("stalled_ns", &PoolFigures::stalled_ns)
      .def_rw("exact", &PoolFigures::exact);

  nb::class_<ProcessAccount>(module, "ProcessAccount")
      .def_ro("pid", &ProcessAccount::pid)
      .def_ro("rank", &ProcessAccount::rank)
      .def_prop_ro(
          "command",
          [](const ProcessAccount& of) { return nb::bytes(of.command.data(), of.command.size()); })
      .def_ro("running", &ProcessAccount::running)
      .def_ro("own", &ProcessAccount::own)
      .def_ro("parts", &ProcessAccount::parts)
      .def_ro("peak", &ProcessAccount::peak)
      .def_ro("mapped_size", &ProcessAccount::mapped_size)
      .def_ro("pools", &ProcessAccount::pools);

  nb::class_<Account>(module, "Account")
      .def_ro("parts", &Account::parts)
      .def_ro("peak", &Account::peak)
      .def_ro("mapped_size", &Account::mapped_size)
      .def_ro("peak_mapped_size", &Account::peak_mapped_size)
      .def_ro("budget", &Account::budget)
      .def_ro("processes", &Account::processes)
      .def_ro("unlisted", &Account::unlisted);

  module.def("account", &account, nb::call_guard<ReleasedGil>());
}

void bind_reservation(nb::module_& module) {
  const auto poll = [](Reservation& self) {
    return std::chrono::duration<double>(self.poll()).count();
  };
  nb::class_<Reservation>(module, "Reservation")
      .def(nb::init<Pool&, std::size_t, const Reservation*>(), nb::arg("pool"), nb::arg("size"),
           nb::arg("outer").none())
      .def("poll", poll, nb::call_guard<ReleasedGil>())
      .def("settling", &Reservation::settling)
      .def("held", &Reservation::held)
      .def("bind_to_thread", &Reservation::bind_to_thread)
      .def("release", &Reservation::release);
  module.def("parse_size", &parse_size, nb::arg("text"));
}

}  // namespace

void bind_job(nb::module_& module) {
  bind_account(module);
  bind_reservation(module);
  module.attr("JOB_VARIABLE") = kJobVariable;
  module.def("check_budget", &check_budget, nb::arg("label"), nb::arg("value"));
  module.def("job_variable", &job_variable);
  module.def("begin_job", &begin_job, nb::arg("reads_at_exit") = false);
  module.def("announce_job", &announce_job);
  module.def("join_job", &join_job, nb::arg("watch"));
  module.def("update_job", &update_job, nb::call_guard<ReleasedGil>());
  module.def("report_observed_device", &report_observed_device, nb::arg("figures"));
}

}  // namespace lowtide::python
