// Tells lowtide of the tensors that autograd saves, and brings them back as it needs them.
//
// The hooks are the autograd engine's default ones, not a pair on Python's stack of hooks. So they
// hold on every thread, need no GIL, give way to the program's own, and are invisible to torch.func
// and checkpointing, which refuse or warn of any pair on that stack.

#include <ATen/SavedTensorHooks.h>
#include <c10/core/StreamGuard.h>
#include <lowtide/spill.h>
#include <sys/mman.h>
#include <torch/csrc/autograd/engine.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <exception>
#include <string>

namespace {

using torch::autograd::Engine;
using torch::autograd::SavedVariableHooks;
using DefaultHooks = std::unique_ptr<SavedVariableHooks> (*)(Engine*);
using CurrentStream = std::int32_t (*)(std::int32_t device, void** stream);

// Each is set once.
DefaultHooks programs_hooks = nullptr;
std::atomic<CurrentStream> current_cuda_stream = nullptr;

std::atomic<std::uint64_t> tensors_saved = 0;
/// For each of the next tensors that this thread saves, last first: whether to leave it alone.
thread_local std::string exempt;
thread_local std::exception_ptr allocation_error;

void* stream_of(c10::Device device) {
  void* stream = nullptr;
  if (device.is_cuda()) current_cuda_stream.load()(device.index(), &stream);
  return stream;
}

/// All zeros unless the storage's memory came from its allocator, and so can be replaced.
lowtide_storage_bytes bytes_of(const c10::StorageImpl& storage) try {
  const c10::DataPtr& memory = storage.data_ptr();
  const c10::Allocator* allocator = storage.allocator();
  if (allocator == nullptr || memory.get_deleter() != allocator->raw_deleter()) return {};
  return {memory.get_context(), memory.get(), storage.nbytes()};
} catch (const c10::Error&) {
  return {};  // As once a later run of a CUDA graph has overwritten it.
}

bool is_plain(const at::Tensor& tensor) {
  const c10::DispatchKeySet wrappers({c10::DispatchKey::Python, c10::DispatchKey::Functionalize});
  return (tensor.is_cpu() || (tensor.is_cuda() && current_cuda_stream != nullptr)) &&
         tensor.key_set().has(c10::DispatchKey::Dense) && !tensor.key_set().has_any(wrappers) &&
         tensor.has_storage();
}

class SavedTensor final : public SavedVariableHooks {
 public:
  SavedTensor() = default;
  ~SavedTensor() override { lowtide_drop_hold(hold_); }

  SavedTensor(const SavedTensor&) = delete;
  SavedTensor& operator=(const SavedTensor&) = delete;

  void call_pack_hook(const at::Tensor& tensor) override {
    version_ = tensor._version();
    const std::uint64_t position = tensors_saved.fetch_add(1, std::memory_order_relaxed);
    const bool is_weight = tensor.is_leaf() && tensor.requires_grad();
    const bool spills =
        !is_weight && is_plain(tensor) && tensor.storage().nbytes() >= LOWTIDE_LEAST_SPILLED;
    // A node's own output would keep the node alive, and any tensor may turn out to be shared.
    tensor_ = tensor.is_leaf() && !spills ? tensor : tensor.tensor_data();
    if (!tensor_.is_same(tensor) && !is_output(tensor)) input_ = Weak(tensor.getIntrusivePtr());
    if (!spills) return;

    c10::StorageImpl* storage = tensor_.storage().unsafeGetStorageImpl();
    if (tensor.is_cuda()) {
      stream_ = c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(tensor.device());
    }
    const lowtide_saved_storage saved{
        &kCalls,
        storage,
        bytes_of(*storage),
        stream_of(tensor.device()),
        position,
        static_cast<int>(torch::autograd::get_current_graph_task_id() != -1)};
    hold_ = lowtide_hold_storage(&saved);
  }

  at::Tensor call_unpack_hook() override {
    // Autograd leaves this check to any hook.
    TORCH_CHECK(tensor_._version() == version_,
                "one of the variables needed for gradient computation has been modified by an "
                "inplace operation: [",
                tensor_.toString(), " ", tensor_.sym_sizes(), "] is at version ",
                tensor_._version(), "; expected version ", version_,
                " instead. Hint: torch.autograd.set_detect_anomaly(True) shows which operation "
                "saved it.");
    // Autograd would have kept the input itself, and so have seen `input.data = other`.
    at::Tensor input(input_.lock());
    if (hold_ == nullptr && !input.defined()) return tensor_;

    const c10::Storage kept = hold_ != nullptr ? bring_back() : c10::Storage();
    if (input.defined() && input.is_leaf()) return input;
    // A dispatch mode could keep `tensor_` itself, which would not count as sharing its storage.
    const c10::impl::ExcludeDispatchKeyGuard unseen(hold_ != nullptr ? c10::python_ks
                                                                     : c10::DispatchKeySet());
    return (input.defined() ? input : tensor_).tensor_data();
  }

#ifdef HAS_retrieve_unpack_hook_data
  /// Compiled autograd then unpacks the tensor as it would any other.
  [[nodiscard]] std::optional<std::pair<c10::SafePyObject, c10::SafePyObject>>
  retrieve_unpack_hook_data() const override {
    return std::nullopt;
  }
#endif

 private:
  using Weak = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

  /// The storage has its memory for as long as the result lasts.
  c10::Storage bring_back() {
    c10::Storage storage = tensor_.storage();
    const lowtide_status status = lowtide_use_storage(hold_, this, stream_of(tensor_.device()));
    const std::exception_ptr refusal = std::exchange(allocation_error, nullptr);
    if (status == LOWTIDE_OUT_OF_MEMORY && refusal) std::rethrow_exception(refusal);
    TORCH_CHECK(status == LOWTIDE_OK, "lowtide: ", lowtide_last_error());
    return storage;
  }

  /// Whether the node that is being built made it, as far as its number tells.
  static bool is_output(const at::Tensor& tensor) {
    return !tensor.is_leaf() && tensor.grad_fn()->sequence_nr() + 1 == at::sequence_number::peek();
  }

  static c10::StorageImpl& storage_at(void* storage) {
    return *static_cast<c10::StorageImpl*>(storage);
  }

  static lowtide_storage_bytes bytes_if_unshared(void* storage, std::size_t holds) {
    const auto weak = c10::weak_intrusive_ptr<c10::StorageImpl>::reclaim_copy(&storage_at(storage));
    // The strong references have one weak one between them, and this is another.
    if (weak.use_count() != holds || weak.weak_use_count() != 2) return {};
    std::atomic_thread_fence(std::memory_order_acquire);
    return bytes_of(storage_at(storage));
  }

  static void* take(void* storage) {
    c10::StorageImpl& from = storage_at(storage);
    auto* memory = new (std::nothrow) c10::DataPtr;
    if (memory != nullptr) *memory = from.set_data_ptr(c10::DataPtr(nullptr, from.device()));
    return memory;
  }

  static void put(void* storage, void* memory, void* data) {
    const std::unique_ptr<c10::DataPtr> given(static_cast<c10::DataPtr*>(memory));
    const c10::DeleterFnPtr deleter = given->get_deleter();
    storage_at(storage).set_data_ptr_noswap(
        {data, given->release_context(), deleter, given->device()});
  }

  static void* allocate(void* user, std::size_t size, void** block) try {
    const SavedTensor& saved = *static_cast<SavedTensor*>(user);
    const c10::OptionalStreamGuard on_its_stream(saved.stream_);
    auto* memory =
        new c10::DataPtr(c10::GetAllocator(saved.tensor_.device().type())->allocate(size));
    *block = memory->get();
    return memory;
  } catch (...) {
    allocation_error = std::current_exception();
    return nullptr;
  }

  static void free(void* memory) { delete static_cast<c10::DataPtr*>(memory); }

  static constexpr lowtide_storage_calls kCalls{&bytes_if_unshared, &take, &put, &allocate, &free};

  at::Tensor tensor_;
  Weak input_{c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>()};
  std::int64_t version_ = 0;
  std::optional<c10::Stream> stream_;
  lowtide_hold* hold_ = nullptr;
};

/// Under a mode, a transform or a tracer, the hooks' own calls would be seen as the program's.
bool is_intercepted() {
  using enum c10::DispatchKey;
  const c10::DispatchKeySet modes(
      {Python, PreDispatch, Functionalize, Tracer, FuncTorchDynamicLayerFrontMode});
  return c10::impl::tls_local_dispatch_key_set().included_.has_any(modes) ||
         at::SavedTensorDefaultHooks::get_tls_state().is_tracing;
}

std::unique_ptr<SavedVariableHooks> default_hooks(Engine* engine) {
  const bool is_exempt = !exempt.empty() && exempt.back() != 0;
  if (!exempt.empty()) exempt.pop_back();
  std::unique_ptr<SavedVariableHooks> hooks = programs_hooks(engine);
  if (hooks == nullptr && !is_exempt && !is_intercepted()) hooks = std::make_unique<SavedTensor>();
  return hooks;
}

}  // namespace

extern "C" {

/// The engine has no setter for its hooks, so this replaces one of its virtual functions. That
/// outlasts a fork, after which PyTorch builds its engine anew. Call it once.
LOWTIDE_API bool lowtide_install_pytorch_spill() {
  // A pointer to a virtual function starts with its offset in the table, plus one on x86.
  const auto member = &Engine::get_default_saved_variable_hooks;
  std::uintptr_t offset = 0;
  std::memcpy(&offset, &member, sizeof offset);
  DefaultHooks* table = nullptr;
  std::memcpy(static_cast<void*>(&table), static_cast<void*>(&Engine::get_default_engine()),
              sizeof table);
  DefaultHooks& entry = table[offset / sizeof(DefaultHooks)];

  char* const place = reinterpret_cast<char*>(&entry);
  char* const page = place - reinterpret_cast<std::uintptr_t>(place) % getpagesize();
  if (mprotect(page, 1, PROT_READ | PROT_WRITE) != 0) return false;
  programs_hooks = entry;
  std::atomic_thread_fence(std::memory_order_release);
  entry = &default_hooks;
  return true;
}

LOWTIDE_API void lowtide_spill_cuda(CurrentStream current_stream) {
  current_cuda_stream = current_stream;
}

/// `flags` has a byte for each tensor that a Python function is about to save, last first.
LOWTIDE_API void lowtide_exempt_from_spilling(const char* flags, std::size_t count) {
  exempt.assign(flags, count);
}
}
