// Capturing work into graphs, what may not be called meanwhile, and launching the graphs.
#include "machine.hpp"

namespace standin {
namespace {

/// As CUstreamCaptureStatus has it.
int status_of(const Stream& stream) {
  if (stream.legacy) {
    for (const auto& [handle, other] : machine().streams)
      if (other->capture && implicitly_ordered(stream, *other)) fail(kCaptureImplicit);
  }
  if (!stream.capture) return 0;
  return stream.capture->invalidated ? 2 : 1;
}

/// Returns whether the origin had waited for all the work that other streams captured.
bool end_capture(Stream& origin) {
  const auto capture = std::exchange(origin.capture, nullptr);
  Progress seen = std::exchange(origin.progress, {});
  bool joined = true;
  for (const auto& [handle, stream] : machine().streams) {
    if (stream->capture != capture) continue;
    joined = joined && seen[stream.get()] == stream->progress[stream.get()];
    stream->capture.reset();
    stream->progress.clear();
  }
  for (const auto& region : std::exchange(capture->uses, {})) --region->in_flight;
  capture->ended = true;
  std::erase(machine().captures, capture);
  return joined;
}

}  // namespace

void forbid(const std::shared_ptr<Capture>& capture, Result error, std::string_view what) {
  if (!capture) return;
  capture->invalidated = true;
  misuse(error, what);
}

void forbid_if_capturing() {
  const int mode = this_thread().capture_mode;
  if (mode == kCaptureRelaxed) return;
  for (const auto& capture : machine().captures) {
    const bool prohibits = capture->thread == std::this_thread::get_id()
                               ? capture->mode != kCaptureRelaxed
                               : capture->mode == kCaptureGlobal && mode == kCaptureGlobal;
    if (prohibits) forbid(capture, kCaptureUnsupported, "prohibited while a graph is captured");
  }
}

void forbid_while_capturing(int device) {
  if (machine().captures.empty()) return;
  for (const auto& [handle, stream] : machine().streams)
    if (stream->device == device)
      forbid(stream->capture, kCaptureUnsupported, "a stream of the context is capturing");
}

void forbid_implicit_wait(const Stream& stream) {
  if (!stream.legacy || machine().captures.empty()) return;
  for (const auto& [handle, other] : machine().streams)
    if (implicitly_ordered(stream, *other))
      forbid(other->capture, kCaptureImplicit, "the legacy stream would wait for a capture");
}

void capture(Stream& stream, const Recipe& recipe) {
  Capture& into = *stream.capture;
  if (into.invalidated) fail(kCaptureInvalidated);
  for (const Use& use : recipe().uses) {
    for (const auto& region : use.regions) {
      ++region->in_flight;
      into.uses.push_back(region);
    }
  }
  into.recipes.push_back(recipe);
  ++stream.progress[&stream];
}

void join_capture(Stream& stream, const Event& event) {
  require(!event.capture->ended, kCapturedEvent, "the event was last recorded in a capture");
  if (stream.legacy) forbid(event.capture, kCaptureImplicit, "the legacy stream cannot capture");
  if (stream.capture != event.capture)
    forbid(stream.capture, kCaptureMerge, "the event belongs to another capture");
  stream.capture = event.capture;
  for (const auto& [other, count] : event.progress)
    stream.progress[other] = std::max(stream.progress[other], count);
}

extern "C" {

Result cuThreadExchangeStreamCaptureMode(int* mode) {
  return call(__func__, Needs::nothing, [&] { std::swap(*mode, this_thread().capture_mode); });
}

Result cuStreamBeginCapture_v2(Handle handle, int mode) {
  return call(__func__, Needs::context, [&] {
    Stream& stream = *stream_at(handle);
    require(!stream.legacy, kCaptureUnsupported, "the legacy stream cannot capture");
    require(!stream.capture, kIllegalState, "the stream is already capturing");
    stream.capture = std::make_shared<Capture>(Capture{machine().issue(), mode, &stream});
    machine().captures.push_back(stream.capture);
  });
}

Result cuStreamEndCapture(Handle handle, Handle* graph) {
  return call(__func__, Needs::context, [&] {
    Stream& stream = *stream_at(handle);
    const auto capture = stream.capture;
    *graph = 0;
    require(capture != nullptr, kIllegalState, "the stream is not capturing");
    require(capture->origin == &stream, kCaptureUnmatched, "the capture began on another stream");
    require(capture->mode == kCaptureRelaxed || capture->thread == std::this_thread::get_id(),
            kCaptureWrongThread, "the capture began on another thread");
    const bool joined = end_capture(stream);
    if (capture->invalidated) fail(kCaptureInvalidated);
    require(joined, kCaptureUnjoined, "a stream that joined the capture was not waited for");
    *graph = capture->graph;
    machine().graphs[*graph] = std::move(capture->recipes);
  });
}

Result cuStreamIsCapturing(Handle stream, int* status) {
  return call(__func__, Needs::init, [&] { *status = status_of(*stream_at(stream)); });
}

/// A graph here has no nodes to show, so a capture has no dependencies.
Result cuStreamGetCaptureInfo_v3(Handle handle, int* status, std::uint64_t* id, Handle* graph,
                                 const void** dependencies, const void** edges,
                                 std::size_t* count) {
  return call(__func__, Needs::init, [&] {
    const Stream& stream = *stream_at(handle);
    *status = status_of(stream);
    if (!stream.capture) return;
    if (id != nullptr) *id = stream.capture->graph;
    if (graph != nullptr) *graph = stream.capture->graph;
    if (dependencies != nullptr) *dependencies = nullptr;
    if (edges != nullptr) *edges = nullptr;
    if (count != nullptr) *count = 0;
  });
}

Result cuStreamGetCaptureInfo_v2(Handle stream, int* status, std::uint64_t* id, Handle* graph,
                                 const void** dependencies, std::size_t* count) {
  return cuStreamGetCaptureInfo_v3(stream, status, id, graph, dependencies, nullptr, count);
}

Result cuGraphGetNodes(Handle graph, Handle* nodes, std::size_t* count) {
  return call(__func__, Needs::init, [&] {
    if (nodes != nullptr) fail(kNotSupported);
    *count = find(machine().graphs, graph).size();
  });
}

Result cuGraphInstantiateWithFlags(Handle* executable, Handle graph, std::uint64_t /*flags*/) {
  return call(__func__, Needs::context, [&] {
    const Graph& recipes = find(machine().graphs, graph);
    *executable = machine().issue();
    machine().executables[*executable] = recipes;
  });
}

Result cuGraphLaunch(Handle executable, Handle handle) {
  return call(__func__, Needs::context, [&] {
    const auto stream = stream_at(handle);
    forbid(stream->capture, kCaptureUnsupported, "the stream is capturing");
    for (const Recipe& recipe : find(machine().executables, executable)) submit(stream, recipe);
  });
}

Result cuGraphDestroy(Handle graph) {
  return call(__func__, Needs::init, [&] {
    find(machine().graphs, graph);
    machine().graphs.erase(graph);
  });
}

Result cuGraphExecDestroy(Handle executable) {
  return call(__func__, Needs::init, [&] {
    find(machine().executables, executable);
    machine().executables.erase(executable);
  });
}
}

}  // namespace standin
