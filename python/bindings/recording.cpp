#include "recording.hpp"

#include <memory>
#include <utility>

#include "call_sites.hpp"
#include "lowtide/pool.hpp"
#include "lowtide/pool_defaults.hpp"
#include "lowtide/recording.hpp"

namespace nb = nanobind;

namespace lowtide::python {
namespace {

Recording* running = nullptr;     // No destructor may run at exit: daemon threads still allocate.
SharedVisitor* joiner = nullptr;  // Adds the CUDA pools, which are made on first use.
std::uint64_t recordings = 0;

void stop() {
  delete std::exchange(joiner, nullptr);
  delete std::exchange(running, nullptr);
}

void start(const nb::bytes& path, bool call_sites) {
  stop();
  auto recording = std::make_unique<Recording>(std::string(path.c_str(), path.size()),
                                               call_sites ? python_call_sites() : nullptr);
  recording->add(shared_pool());
  joiner = new SharedVisitor([&joined = *recording](Pool& pool) { joined.add(pool); });
  running = recording.release();
  ++recordings;
}

}  // namespace

std::string utf8_of(nb::handle name) {
  const auto text = nb::steal<nb::bytes>(PyUnicode_AsEncodedString(name.ptr(), "utf-8", "replace"));
  if (!text.is_valid()) throw nb::python_error();
  return {text.c_str(), text.size()};
}

RecordedStage::RecordedStage(nb::handle name) {
  if (running == nullptr) return;
  stage_ = running->begin_stage(utf8_of(name));
  recording_ = recordings;
}

void RecordedStage::end() const {
  if (running != nullptr && recording_ == recordings) running->end_stage(stage_);
}

void bind_recording(nb::module_& module) {
  module.def("start_recording", &start, nb::arg("path"), nb::arg("call_sites"));
  module.def("stop_recording", &stop);
  module.attr("TRACE_VARIABLE") = kTraceVariable;
  for (const auto& [name, function] : {std::pair("child_trace_path", &child_trace_path),
                                       std::pair("claim_trace_path", &claim_trace_path)}) {
    module.def(name, [find = function](const nb::bytes& base) {
      const std::string path = find(std::string(base.c_str(), base.size()));
      return nb::bytes(path.data(), path.size());
    });
  }
}

}  // namespace lowtide::python
