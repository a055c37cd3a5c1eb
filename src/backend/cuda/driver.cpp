#include "backend/cuda/driver.hpp"

#include <dlfcn.h>

#include "base/text.hpp"
#include "lowtide/error.hpp"

namespace lowtide::cuda {
namespace {

std::string describe(const Driver& api, std::string_view call, Result result) {
  const char* name = nullptr;
  api.cuGetErrorName(result, &name);
  return concat(call, " failed with ", name != nullptr ? name : "an unknown error", " (",
                static_cast<int>(result), ")");
}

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
  LOWTIDE_FIND(cuCtxRecordEvent)
  LOWTIDE_FIND(cuStreamGetId)
#undef LOWTIDE_FIND

  const Result result = api.cuInit(0);
  if (result == Result::kNoDevice || result == Result::kStubLibrary) {
    throw Absent(concat("there is no CUDA device: ", describe(api, "cuInit", result)));
  }
  if (result != Result::kSuccess) throw Error(describe(api, "cuInit", result));
  return api;
}

int device_at(int ordinal) {
  if (const int count = device_count(); ordinal < 0 || ordinal >= count) {
    throw InvalidArgument(
        concat("there is no device cuda:", ordinal, "; this process sees ", count));
  }
  int device = 0;
  check(driver().cuDeviceGet(&device, ordinal), "cuDeviceGet");
  return device;
}

}  // namespace

const Driver& driver() {
  static const Driver kDriver = open_driver();
  return kDriver;
}

std::string describe(std::string_view call, Result result) {
  return describe(driver(), call, result);
}

void check(Result result, std::string_view call) {
  if (result != Result::kSuccess) throw Error(describe(call, result));
}

int device_count() {
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "cuDeviceGetCount");
  return count;
}

Context::Context(int ordinal) : ordinal_(ordinal), device_(device_at(ordinal)) {
  check(driver().cuDevicePrimaryCtxRetain(&handle_, device_), "cuDevicePrimaryCtxRetain");
}

Context Context::any() {
  for (int ordinal = 0, count = device_count(); ordinal < count; ++ordinal) {
    unsigned flags = 0;
    int active = 0;
    driver().cuDevicePrimaryCtxGetState(device_at(ordinal), &flags, &active);
    if (active != 0) return Context(ordinal);
  }
  return Context(0);
}

// A driver that is too old for an attribute refuses it.
bool Context::has(Attribute attribute) const {
  int value = 0;
  return driver().cuDeviceGetAttribute(&value, attribute, device_) == Result::kSuccess &&
         value != 0;
}

bool Context::can_reach(const Context& peer) const {
  int can = 0;
  check(driver().cuDeviceCanAccessPeer(&can, device_, peer.device_), "cuDeviceCanAccessPeer");
  return can != 0;
}

Result Context::synchronize() const {
  const RelaxedCaptureGuard in_context(*this);
  return driver().cuCtxSynchronize();
}

ContextGuard::ContextGuard(const Context& context) {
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
