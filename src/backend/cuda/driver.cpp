#include "backend/cuda/driver.hpp"

#include <dlfcn.h>

#include "base/lock.hpp"
#include "base/text.hpp"
#include "lowtide/error.hpp"

namespace lowtide::cuda {
namespace {

Driver open_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw Absent(concat("there is no CUDA driver: ", dlerror()));

  Driver api;
  const char* missing = nullptr;
  const auto find = [&]<typename Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr) missing = name;
  };
#define LOWTIDE_FIND(name, ...) find(api.name, #name);
  LOWTIDE_CUDA_FUNCTIONS(LOWTIDE_FIND)
  if (missing != nullptr) throw Error(concat("the CUDA driver has no ", missing, ": upgrade it"));
  LOWTIDE_CUDA_VIRTUAL_MEMORY_FUNCTIONS(LOWTIDE_FIND)
  api.has_virtual_memory = missing == nullptr;
  LOWTIDE_FIND(cuDeviceGetUuid_v2)
  LOWTIDE_FIND(cuCtxRecordEvent)
  LOWTIDE_FIND(cuStreamGetId)
#undef LOWTIDE_FIND

  const Result result = api.cuInit(0);
  if (result == Result::kNoDevice || result == Result::kStubLibrary) {
    throw Absent(concat("there is no CUDA device: ", api.describe("cuInit", result)));
  }
  api.check(result, "cuInit");
  return api;
}

int device_at(const Driver& api, int ordinal) {
  if (const int count = api.device_count(); ordinal < 0 || ordinal >= count) {
    throw InvalidArgument(
        concat("there is no device cuda:", ordinal, "; this process sees ", count));
  }
  int device = 0;
  api.check(api.cuDeviceGet(&device, ordinal), "cuDeviceGet");
  return device;
}

}  // namespace

const Driver& Driver::load() {
  static const Driver kDriver = open_driver();
  return kDriver;
}

std::string Driver::describe(std::string_view call, Result result) const {
  const char* name = nullptr;
  cuGetErrorName(result, &name);
  return concat(call, " failed with ", name != nullptr ? name : "an unknown error", " (",
                static_cast<int>(result), ")");
}

void Driver::check(Result result, std::string_view call) const {
  if (result != Result::kSuccess) throw Error(describe(call, result));
}

int Driver::device_count() const {
  int count = 0;
  check(cuDeviceGetCount(&count), "cuDeviceGetCount");
  return count;
}

bool Driver::is_started(int ordinal) const {
  unsigned flags = 0;
  int active = 0;
  cuDevicePrimaryCtxGetState(device_at(*this, ordinal), &flags, &active);
  return active != 0;
}

Context::Context(const Driver& api, int ordinal)
    : api_(api), ordinal_(ordinal), device_(device_at(api, ordinal)) {
  api.check(api.cuDevicePrimaryCtxRetain(&handle_, device_), "cuDevicePrimaryCtxRetain");
}

Context Context::any(const Driver& api) {
  for (int ordinal = 0, count = api.device_count(); ordinal < count; ++ordinal) {
    if (api.is_started(ordinal)) return {api, ordinal};
  }
  return {api, 0};
}

// A driver that is too old for an attribute refuses it.
std::string Context::uuid() const {
  Uuid uuid{};
  const bool known = api_.cuDeviceGetUuid_v2 != nullptr &&
                     api_.cuDeviceGetUuid_v2(&uuid, device_) == Result::kSuccess;
  return known ? std::string(uuid.begin(), uuid.end()) : "";
}

bool Context::has(Attribute attribute) const {
  int value = 0;
  return api_.cuDeviceGetAttribute(&value, attribute, device_) == Result::kSuccess && value != 0;
}

bool Context::reachable_from(int ordinal) const {
  int can = 0;
  api_.check(api_.cuDeviceCanAccessPeer(&can, device_at(api_, ordinal), device_),
             "cuDeviceCanAccessPeer");
  return can != 0;
}

void Context::synchronize() const {
  assert_may_block();
  const RelaxedCaptureGuard in_context(*this);
  api_.check(api_.cuCtxSynchronize(), "cuCtxSynchronize");
}

ContextGuard::ContextGuard(const Context& context) : api_(context.api()) {
  ContextHandle current = nullptr;
  api_.cuCtxGetCurrent(&current);
  pushed_ =
      current != context.handle() && api_.cuCtxPushCurrent_v2(context.handle()) == Result::kSuccess;
}

ContextGuard::~ContextGuard() {
  ContextHandle popped = nullptr;
  if (pushed_) api_.cuCtxPopCurrent_v2(&popped);
}

}  // namespace lowtide::cuda
