// Streams and events: when queued work runs.
#include "machine.hpp"

namespace standin {
namespace {

using Clock = std::chrono::steady_clock;

bool reached(const Point& point) { return !point.stream || point.stream->completed >= point.count; }

Point end_of(const std::shared_ptr<Stream>& stream) {
  return {stream, stream->submitted(), stream->order};
}

void count_uses(const Operation& operation, int change) {
  for (const Use& use : operation.uses)
    for (const auto& region : use.regions) region->in_flight += change;
}

void put_in_order(Stream& stream, const Operation& next) {
  if (stream.serial == 0) stream.serial = machine().issue();
  for (const Point& point : next.after) {
    if (reached(point)) continue;
    for (const auto& [other, count] : point.order)
      stream.order[other] = std::max(stream.order[other], count);
  }
  stream.order[stream.serial] = stream.submitted() + 1;
}

std::vector<Point> ends_of_work(int device) {
  std::vector<Point> ends;
  for (const auto& stream : machine().busy)
    if (device < 0 || stream->device == device) ends.push_back(end_of(stream));
  return ends;
}

/// Returns whether that was news.
bool demand(const Point& point) {
  if (reached(point) || point.stream->demanded >= point.count) return false;
  point.stream->demanded = point.count;
  return true;
}

void complete_first(Stream& stream) {
  const Operation finished = std::move(stream.queue.front());
  stream.queue.pop_front();
  count_uses(finished, -1);
  guard_again(finished);
  ++stream.completed;
  stream.queries = 0;
}

void run_on_host(const std::shared_ptr<Stream>& stream) {
  stream->on_host = true;
  std::thread([stream, run = stream->queue.front().run] {
    this_thread().in_host_function = true;
    run();
    const std::scoped_lock lock(machine().mutex);
    stream->on_host = false;
    complete_first(*stream);
    advance();
  }).detach();
}

/// Returns whether anything changed.
bool step(const std::shared_ptr<Stream>& stream) {
  if (stream->queue.empty() || stream->on_host || stream->held) return false;
  const bool demanded = stream->completed < stream->demanded;
  if (!demanded && stream->late.value_or(machine().settings.late)) return false;
  const Operation& first = stream->queue.front();
  if (!std::ranges::all_of(first.after, reached))
    return demanded && std::ranges::any_of(first.after, demand);
  if (first.on_host) {
    run_on_host(stream);
  } else {
    open_to_host(first);
    if (first.run) first.run();
    complete_first(*stream);
  }
  return true;
}

void query(const Point& point) {
  if (reached(point)) return;
  const std::uint64_t patience = machine().settings.patience;
  if (patience != 0 && ++point.stream->queries >= patience && demand(point)) advance();
  fail(kNotReady);
}

/// For the calls that query an event or wait for it.
Event event_to_observe(Handle handle) {
  const Event& event = find(machine().events, handle);
  forbid(event.capture, kCapturedEvent, "the event was last recorded in a capture");
  forbid_if_capturing();
  return event;
}

std::shared_ptr<Stream> stream_to_observe(Handle handle) {
  auto stream = stream_at(handle);
  forbid(stream->capture, kCaptureUnsupported, "the stream is capturing");
  forbid_implicit_wait(*stream);
  forbid_if_capturing();
  return stream;
}

Handle create_stream(unsigned flags, int priority) {
  const auto stream = std::make_shared<Stream>(Stream{current_device(), flags, priority});
  stream->id = machine().issue();
  const Handle spare = std::exchange(machine().destroyed_stream, 0);
  const Handle handle = spare != 0 ? spare : stream->id;
  machine().streams[handle] = stream;
  return handle;
}

Handle create_event(unsigned flags) {
  require((flags & kEventInterprocess) == 0 || (flags & kEventDisableTiming) != 0, kInvalidValue,
          "an interprocess event cannot be timed");
  const Handle handle = machine().issue();
  machine().events[handle] = {current_device(), flags};
  return handle;
}

void record(Handle event_handle, Handle stream_handle) {
  const auto stream = stream_at(stream_handle);
  Event& event = find(machine().events, event_handle);
  require(event.device == stream->device, kInvalidHandle,
          "the event and the stream belong to different contexts");
  event = {event.device, event.flags, {}, {}, stream->capture, stream->progress};
  if (stream->capture) return;
  event.time = std::make_shared<Clock::time_point>();
  submit(stream, [time = event.time] { return Operation{[time] { *time = Clock::now(); }}; });
  event.point = end_of(stream);
  // Another process has no way to run this one's late work.
  if ((event.flags & kEventInterprocess) != 0) finish_stream(stream);
}

}  // namespace

std::shared_ptr<Stream> stream_at(Handle handle) {
  if (handle > kPerThreadStream) return find(machine().streams, handle);
  Device& device = device_at(current_device());
  if (handle != kPerThreadStream) return device.legacy;
  auto& own = device.per_thread[std::this_thread::get_id()];
  if (!own) own = std::make_shared<Stream>(Stream{current_device()});
  return own;
}

void submit(const std::shared_ptr<Stream>& stream, const Recipe& recipe) {
  if (stream->capture) {
    capture(*stream, recipe);
    return;
  }
  forbid_implicit_wait(*stream);
  Operation operation = recipe();
  count_uses(operation, 1);
  auto& busy = machine().busy;
  for (const auto& other : busy)
    if (implicitly_ordered(*stream, *other)) operation.after.push_back(end_of(other));
  put_in_order(*stream, operation);
  check_races(*stream, operation);
  guard_from_host(operation);
  if (stream->queue.empty()) busy.push_back(stream);
  stream->queue.push_back(std::move(operation));
  advance();
}

void advance() {
  auto& busy = machine().busy;
  while (std::ranges::any_of(busy, step)) {
  }
  std::erase_if(busy, [](const auto& stream) { return stream->queue.empty(); });
  machine().progressed.notify_all();
}

void finish(const Point& point) {
  if (demand(point)) advance();
  machine().progressed.wait(machine().mutex, [&] { return reached(point); });
}

void finish_stream(const std::shared_ptr<Stream>& stream) { finish(end_of(stream)); }

void finish_device(int device) {
  const std::vector<Point> ends = ends_of_work(device);
  std::ranges::for_each(ends, demand);
  advance();
  std::ranges::for_each(ends, finish);
}

void may_block(int device) {
  if (machine().settings.blocking) finish_device(device);
}

extern "C" {

// Streams

Result cuStreamCreate(Handle* stream, unsigned flags) {
  return call(__func__, Needs::context, [&] { *stream = create_stream(flags, 0); });
}

Result cuStreamCreateWithPriority(Handle* stream, unsigned flags, int priority) {
  return call(__func__, Needs::context, [&] { *stream = create_stream(flags, priority); });
}

Result cuStreamDestroy_v2(Handle stream) {
  return call(__func__, Needs::context, [&] {
    forbid(find(machine().streams, stream)->capture, kCaptureUnsupported,
           "the stream is capturing");
    machine().streams.erase(stream);
    machine().destroyed_stream = stream;
  });
}

Result cuStreamGetPriority(Handle stream, int* priority) {
  return call(__func__, Needs::context, [&] { *priority = stream_at(stream)->priority; });
}

Result cuStreamGetId(Handle handle, std::uint64_t* id) {
  return call(__func__, Needs::init, [&] {
    forbid(stream_at(handle)->capture, kCaptureUnsupported, "the stream is capturing");
    *id = stream_at(handle)->id;
  });
}

Result cuStreamGetCtx(Handle stream, Handle* context) {
  return call(__func__, Needs::init, [&] { *context = context_of(stream_at(stream)->device); });
}

Result cuStreamQuery(Handle stream) {
  return call(__func__, Needs::context, [&] { query(end_of(stream_to_observe(stream))); });
}

Result cuStreamSynchronize(Handle stream) {
  return call(__func__, Needs::context, [&] { finish_stream(stream_to_observe(stream)); });
}

Result cuStreamWaitEvent(Handle stream_handle, Handle event_handle, unsigned flags) {
  return call(__func__, Needs::context, [&] {
    const auto stream = stream_at(stream_handle);
    const Event& event = find(machine().events, event_handle);
    if (event.capture) {
      join_capture(*stream, event);
      return;
    }
    if (event.point.stream && flags != kWaitExternal)
      forbid(stream->capture, kCaptureIsolation, "the event was recorded outside the capture");
    submit(stream, [point = event.point] { return Operation{.after = {point}}; });
  });
}

Result cuLaunchHostFunc(Handle stream, void (*function)(void*), void* data) {
  return call(__func__, Needs::context, [&] {
    submit(stream_at(stream),
           [=] { return Operation{.run = [=] { function(data); }, .on_host = true}; });
  });
}

// Events

Result cuEventCreate(Handle* event, unsigned flags) {
  return call(__func__, Needs::context, [&] { *event = create_event(flags); });
}

Result cuEventDestroy_v2(Handle event) {
  return call(__func__, Needs::context, [&] {
    find(machine().events, event);
    machine().events.erase(event);
  });
}

Result cuEventRecord(Handle event, Handle stream) {
  return call(__func__, Needs::context, [&] { record(event, stream); });
}

Result cuCtxRecordEvent(Handle context, Handle handle) {
  return call(__func__, Needs::init, [&] {
    const int device = device_of(context);
    Event& event = find(machine().events, handle);
    require(event.device == device, kInvalidHandle, "the event belongs to another context");
    forbid_while_capturing(device);
    const auto joined = std::make_shared<Stream>(Stream{device, kStreamNonBlocking});
    joined->late = false;  // It is as late as the work that it covers.
    submit(joined, [after = ends_of_work(device)] { return Operation{.after = after}; });
    event = {device, event.flags, end_of(joined)};
  });
}

Result cuEventQuery(Handle event) {
  return call(__func__, Needs::init, [&] { query(event_to_observe(event).point); });
}

Result cuEventSynchronize(Handle event) {
  return call(__func__, Needs::context, [&] { finish(event_to_observe(event).point); });
}

Result cuEventElapsedTime_v2(float* milliseconds, Handle first, Handle second) {
  return call(__func__, Needs::context, [&] {
    const auto time_of = [](const Event& event) {
      require(event.time && (event.flags & kEventDisableTiming) == 0, kInvalidHandle,
              "the event is not timed, or was never recorded");
      query(event.point);
      return *event.time;
    };
    const auto elapsed = time_of(event_to_observe(second)) - time_of(event_to_observe(first));
    *milliseconds = std::chrono::duration<float, std::milli>(elapsed).count();
  });
}

Result cuIpcGetEventHandle(IpcHandle* handle, Handle event) {
  return call(__func__, Needs::context, [&] {
    require((find(machine().events, event).flags & kEventInterprocess) != 0, kInvalidHandle,
            "the event was not created for other processes");
    *handle = {};
  });
}

Result cuIpcOpenEventHandle(Handle* event, IpcHandle /*handle*/) {
  return call(__func__, Needs::context,
              [&] { *event = create_event(kEventInterprocess | kEventDisableTiming); });
}
}

}  // namespace standin
