#include "traces.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "lowtide/analysis.hpp"
#include "lowtide/recording.hpp"
#include "lowtide/replay.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace lowtide::python {
namespace {

// In the order of their enumerations.
constexpr std::array kKinds = {"live",   "allocate", "free",    "use",         "state",
                               "bounds", "pressure", "failure", "begin_stage", "end_stage"};
constexpr std::array kCauses = {
    "live data",  "fragmentation", "outside use", "steady growth", "growth outside the tensors",
    "cannot tell"};

/// A file's texts need not be UTF-8.
nb::str text_of(std::string_view bytes) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "replace"));
}

std::string string_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

nb::bytes bytes_of(const std::string& path) { return nb::bytes(path.data(), path.size()); }

/// An event that keeps its text.
struct Event : TraceEvent {
  nb::str kept_text;
};

void bind_events(nb::module_& module) {
  nb::class_<Event>(module, "TraceEvent")
      .def_prop_ro("kind", [](const Event& e) { return kKinds.at(static_cast<unsigned>(e.kind)); })
      .def_ro("device", &Event::device)
      .def_ro("time", &Event::time)
      .def_ro("block", &Event::block)
      .def_ro("size", &Event::size)
      .def_prop_ro("stream", [](const Event& e) { return e.origin.stream; })
      .def_prop_ro("pool", [](const Event& e) { return e.origin.pool; })
      .def_prop_ro("site", [](const Event& e) { return e.origin.site; })
      .def_ro("text", &Event::kept_text);

  nb::class_<TraceReader>(module, "TraceReader")
      .def("__iter__", [](nb::typed<nb::object, TraceReader> self) { return self; })
      .def("__next__", [](TraceReader& reader) {
        const TraceEvent* event = reader.next();
        if (event == nullptr) throw nb::stop_iteration();
        return Event{*event, text_of(event->text)};
      });
}

void bind_trace(nb::module_& module) {
  nb::class_<TraceDevice>(module, "TraceDevice")
      .def_prop_ro("name", [](const TraceDevice& device) { return text_of(device.name); })
      .def_ro("addresses", &TraceDevice::addresses)
      .def_ro("events", &TraceDevice::events)
      .def_ro("allocations", &TraceDevice::allocations)
      .def_ro("peak_live", &TraceDevice::peak_live)
      .def_ro("peak_reserved", &TraceDevice::peak_reserved)
      .def_ro("spilled", &TraceDevice::spilled)
      .def_ro("stalled_seconds", &TraceDevice::stalled_seconds)
      .def_ro("fatal_request", &TraceDevice::fatal_request);

  nb::class_<OutsidePool>(module, "OutsidePool")
      .def_ro("mapped_files", &OutsidePool::mapped_files)
      .def_ro("other", &OutsidePool::other);

  nb::class_<Trace> trace(module, "Trace");
  trace.attr("magic") = nb::bytes(Trace::kMagic.data(), Trace::kMagic.size());
  trace.def_static("open", [](const nb::bytes& path) { return Trace::open(string_of(path)); })
      .def_static("from_bytes", [](const nb::bytes& b) { return Trace::from_bytes(string_of(b)); })
      .def_prop_ro("source", [](const Trace& self) { return text_of(self.source()); })
      .def_prop_ro("devices", &Trace::devices, nb::rv_policy::copy)
      .def_prop_ro("timed", &Trace::timed)
      .def_prop_ro("complete", &Trace::complete)
      .def_prop_ro("assumptions", &Trace::assumptions)
      .def_prop_ro("outside_pool", &Trace::outside_pool)
      .def("events", [](const Trace& self) { return new TraceReader(self); })
      .def("frames", [](const Trace& self, std::uint32_t site) {
        nb::typed<nb::list, std::tuple<std::string, int, std::string>> frames;
        for (const auto& [file, line, function] : self.frames(site)) {
          frames.append(nb::make_tuple(text_of(file), line, text_of(function)));
        }
        return frames;
      });
}

template <auto kAdd>
void add_block(TraceBuilder& builder, std::uint32_t device, std::uint64_t block, std::uint64_t size,
               std::uint32_t stream, std::uint32_t pool, std::uint32_t site) {
  (builder.*kAdd)(device, block, size, {stream, pool, site});
}

void bind_builder(nb::module_& module) {
  using Stack = std::vector<std::tuple<std::string, std::uint32_t, std::string>>;
  nb::class_<TraceBuilder> builder(module, "TraceBuilder");
  for (const auto& [name, add] :
       {std::pair("live_from_start", &add_block<&TraceBuilder::live_from_start>),
        std::pair("allocate", &add_block<&TraceBuilder::allocate>)}) {
    builder.def(name, add, "device"_a, "block"_a, "size"_a, "stream"_a = 0, "pool"_a = 0,
                "site"_a = 0);
  }
  builder.def(nb::init<std::string_view>())
      .def("device", &TraceBuilder::device, "name"_a, "addresses"_a = false)
      .def("site",
           [](TraceBuilder& self, const Stack& stack) {
             std::vector<Frame> frames;
             for (const auto& [file, line, name] : stack) frames.push_back({file, line, name});
             return self.site(frames);
           })
      .def("at", &TraceBuilder::at)
      .def("free", &TraceBuilder::free)
      .def(
          "state",
          [](TraceBuilder& self, std::uint32_t device, std::uint64_t reserved,
             std::uint64_t pending, std::uint64_t held, std::optional<std::uint64_t> cached) {
            self.state(device, {reserved, pending, held, cached});
          },
          "device"_a, "reserved"_a, "pending"_a = 0, "held"_a = 0, "cached"_a = nb::none())
      .def(
          "bounds",
          [](TraceBuilder& self, std::uint32_t device, std::uint64_t capacity,
             std::optional<std::uint64_t> outside) {
            self.bounds(device, {.capacity = capacity, .outside = outside});
          },
          "device"_a, "capacity"_a, "outside"_a = nb::none())
      .def("failure", &TraceBuilder::failure, "device"_a, "size"_a, "message"_a = "")
      .def("begin_stage", &TraceBuilder::begin_stage)
      .def("end_stage", &TraceBuilder::end_stage)
      .def("assume", &TraceBuilder::assume)
      .def("finish", &TraceBuilder::finish);
}

ReplayResult run_replay(const Trace& trace, std::uint32_t device, std::string model,
                        std::uint64_t capacity, std::uint32_t repetitions, nb::handle progress) {
  const auto report = [&](int pass, double done) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (!progress.is_none()) progress(pass, done);
  };
  return replay(trace, device, {std::move(model), capacity, repetitions, report});
}

void bind_replay(nb::module_& module) {
  nb::class_<ReplayResult>(module, "ReplayResult")
      .def_ro("capacity", &ReplayResult::capacity)
      .def_ro("failure", &ReplayResult::failure)
      .def_ro("peak_reserved", &ReplayResult::peak_reserved)
      .def_ro("driver_calls", &ReplayResult::driver_calls)
      .def_ro("driver_seconds", &ReplayResult::driver_seconds)
      .def_ro("calls_by_repetition", &ReplayResult::calls_by_repetition)
      .def_ro("smallest_capacity", &ReplayResult::smallest_capacity)
      .def_ro("outside_pool", &ReplayResult::outside_pool)
      .def_ro("fits", &ReplayResult::fits)
      .def_ro("trace_fits", &ReplayResult::trace_fits)
      .def_ro("may_need_more", &ReplayResult::may_need_more);
  module.def("replay", &run_replay, "trace"_a, "device"_a, "model"_a, "capacity"_a, "repetitions"_a,
             "progress"_a.none());
  module.def("replay_models", &replay_models);
  module.def("parse_capacity", &parse_capacity);
}

template <typename... Values>
nb::dict record(std::array<const char*, sizeof...(Values)> keys, const Values&... values) {
  nb::dict fields;
  const auto* key = keys.begin();
  ((fields[*key++] = values), ...);
  return fields;
}

template <typename Item, typename Convert>
nb::list list_of(const std::vector<Item>& items, const Convert& convert) {
  nb::list converted;
  for (const Item& item : items) converted.append(convert(item));
  return converted;
}

nb::dict plain_sample(const Sample& sample) {
  const auto& [moment, live, state, bounds] = sample;
  return record({"moment", "live", "reserved", "pending", "held", "cached", "capacity", "limit",
                 "low_watermark", "high_watermark", "outside"},
                moment, live, state.reserved, state.pending, state.held, state.cached,
                bounds.capacity, bounds.limit, bounds.low_watermark, bounds.high_watermark,
                bounds.outside);
}

nb::dict plain_device(const DeviceAnalysis& device) {
  const auto mark = [](const Mark& m) { return nb::make_tuple(m.moment, m.size, m.failed); };
  const auto share = [](const SiteShare& s) { return nb::make_tuple(s.site, s.bytes, s.blocks); };
  const auto look = [](const OutsideLook& l) { return nb::make_tuple(l.time, l.other); };
  return record({"samples", "peak", "marks", "pressure_events", "failures", "at_peak", "cause",
                 "explanation", "grown", "outside_pool"},
                list_of(device.samples, plain_sample), plain_sample(device.peak),
                list_of(device.marks, mark), device.pressure_events, device.failures,
                list_of(device.at_peak, share),
                kCauses.at(static_cast<unsigned>(device.verdict.cause)), device.verdict.explanation,
                list_of(device.grown, share), list_of(device.outside_pool, look));
}

nb::typed<nb::dict, nb::str, nb::any> plain_analysis(const Trace& trace) {
  const Analysis analysis = analyse(trace);
  const auto stage = [](const StageSpan& s) {
    return nb::make_tuple(text_of(s.name), s.begin, s.end, s.depth);
  };
  return record({"devices", "stages", "stage_count", "end"},
                list_of(analysis.devices, plain_device), list_of(analysis.stages, stage),
                analysis.stage_count, analysis.end);
}

void bind_paths(nb::module_& module) {
  module.def("prepare_trace_paths",
             [](const nb::bytes& base) { return bytes_of(prepare_trace_paths(string_of(base))); });
  module.def("other_trace_paths", [](const nb::bytes& base) {
    return nb::typed<nb::list, nb::bytes>(list_of(other_trace_paths(string_of(base)), bytes_of));
  });
}

}  // namespace

void bind_traces(nb::module_& module) {
  const nb::exception<TraceError> error(module, "TraceError", PyExc_ValueError);
  bind_events(module);
  bind_trace(module);
  bind_builder(module);
  bind_replay(module);
  bind_paths(module);
  module.def("analyse", &plain_analysis);
}

}  // namespace lowtide::python
