// Serves PyTorch's CPU tensors from lowtide's shared host pool. pytorch.py compiles this file
// against the installed PyTorch, so it includes as little as it can.

#include <c10/core/CPUAllocator.h>
#include <lowtide/lowtide.h>

#include <cstddef>
#include <cstdio>
#include <mutex>
#include <new>
#include <string>

namespace {

// PyTorch's deleters are plain functions, so what they need is global. Both are set once.
lowtide_pool* pool = nullptr;
c10::DeleterFnPtr previous_deleter = nullptr;

[[noreturn]] void throw_refusal(lowtide_status status, std::size_t size) {
  if (status != LOWTIDE_OUT_OF_MEMORY) C10_THROW_ERROR(Error, lowtide_last_error());
  c10::profiledCPUMemoryReporter().OutOfMemory(size);
  // Lightning's batch-size tuner knows the error only by the words of PyTorch's own allocator.
  C10_THROW_ERROR(OutOfMemoryError, std::string(lowtide_last_error()) +
                                        " (DefaultCPUAllocator: can't allocate memory)");
}

// Comes before the free, after which another thread may report the same address as new. The
// previous allocator reports its own blocks.
void report_free(void* block) {
  std::size_t size = 0;
  if (lowtide_block_size(pool, block, &size) == LOWTIDE_OK) {
    c10::profiledCPUMemoryReporter().Delete(block);
  }
}

void free_block(void* block) {
  if (c10::memoryProfilingEnabled()) report_free(block);
  const lowtide_status status = lowtide_free(pool, block);
  if (status == LOWTIDE_OK) return;
  if (status == LOWTIDE_FOREIGN_POINTER) {
    // oneDNN frees through the current allocator, whichever one it allocated from.
    previous_deleter(block);
  } else {
    // A deleter runs inside destructors, so it cannot throw.
    std::fprintf(stderr, "lowtide: ignored a free from PyTorch: %s\n", lowtide_last_error());
  }
}

class Allocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t size) override {
    void* block = nullptr;
    const lowtide_status status = lowtide_allocate(pool, size, &block);
    if (status != LOWTIDE_OK) throw_refusal(status, size);
    if (c10::memoryProfilingEnabled()) c10::profiledCPUMemoryReporter().New(block, size);
    // oneDNN requires the context to be the data pointer.
    return {block, block, &free_block, c10::Device(c10::DeviceType::CPU)};
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return &free_block; }

  void copy_data(void* destination, const void* source, std::size_t size) const override {
    default_copy_data(destination, source, size);
  }
};

const char* install() {
  static constexpr const char* kTaken =
      "another library has replaced PyTorch's CPU allocator. Remove it, or set LOWTIDE_DISABLE=1.";
  if (lowtide_shared_pool("cpu", &pool) != LOWTIDE_OK) return lowtide_last_error();
  previous_deleter = c10::GetCPUAllocator()->raw_deleter();
  if (previous_deleter == nullptr) return kTaken;

  // Never destroyed: tensors outlive static destructors.
  static auto* const allocator = new Allocator;
  c10::SetCPUAllocator(allocator);
  if (c10::GetCPUAllocator() != allocator) return kTaken;

  // UntypedStorage, and so deepcopy and pickle, use the default allocator whichever is set. It has
  // no state and no setter, so ours is built in its place. Its blocks carry their own deleter.
  static_assert(sizeof(Allocator) == sizeof(c10::Allocator));
  c10::Allocator* const by_default = c10::GetDefaultCPUAllocator();
  if (by_default->raw_deleter() == previous_deleter) new (by_default) Allocator;
  return nullptr;
}

}  // namespace

/// Returns null, or why lowtide could not become the allocator. Thread-safe, and may be repeated.
extern "C" LOWTIDE_API const char* lowtide_install_pytorch_cpu() {
  static std::mutex mutex;
  static bool installed = false;
  const std::scoped_lock lock(mutex);
  const char* const error = installed ? nullptr : install();
  installed = error == nullptr;
  return error;
}
