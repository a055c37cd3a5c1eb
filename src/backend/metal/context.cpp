#include "backend/metal/context.hpp"

#include <algorithm>
#include <utility>

#include "backend/metal/queue_stream.hpp"

namespace lowtide::metal {
namespace {

objc::Object choose_device(const Handles& handles) {
  const Api& api = Api::get();
  if (handles.queue == nullptr) {
    return handles.device == nullptr ? default_device() : objc::Object::retain(handles.device);
  }
  Id queues = api.device(handles.queue);
  if (handles.device == nullptr) return objc::Object::retain(queues);
  // Under Metal's validation layer, two objects may stand for one device.
  if (api.registry_id(handles.device) != api.registry_id(queues)) {
    throw InvalidArgument("Handles::queue belongs to another device. Give only the queue.");
  }
  return objc::Object::retain(handles.device);
}

}  // namespace

objc::Object default_device() {
  const objc::AutoreleasePool pool;
  objc::Object device = objc::Object::adopt(objc::Runtime::get().create_default_device());
  if (!device) throw Error("lowtide: this Mac has no Metal device, or a sandbox hides it.");
  return device;
}

Context::Context(const Handles& handles) {
  const Api& api = Api::get();
  const objc::AutoreleasePool pool;
  device_ = choose_device(handles);
  if (!api.supports_family(device(), GpuFamily::kApple1)) {
    throw Error("lowtide: the Metal back end needs Apple silicon: other GPUs lack shared heaps.");
  }
  queue_ = handles.queue == nullptr ? objc::Object::adopt(api.new_queue(device()))
                                    : objc::Object::retain(handles.queue);
  if (!queue_) throw Error("lowtide: Metal makes no command queue. Pass one in Handles::queue.");
}

std::shared_ptr<CommandStream> Context::create_stream(StreamHooks hooks) {
  auto stream = std::make_shared<QueueStream>(queue(), std::move(hooks));
  const LockGuard guard(timelines_lock_);
  std::erase_if(timelines_, [](const auto& each) { return each.expired(); });
  timelines_.push_back(stream->progress());
  return stream;
}

bool Context::may_discard() noexcept {
  if (!closing_) return true;
  const LockGuard guard(timelines_lock_);
  return std::ranges::all_of(timelines_, [](const auto& each) {
    const auto progress = each.lock();
    return !progress || progress->completed() == progress->recording();
  });
}

}  // namespace lowtide::metal
