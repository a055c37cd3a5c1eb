// A framework for tests of spilling: storages with a count of references, and saved tensors.
#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <memory>

#include "base/bytes.hpp"
#include "lowtide/cuda.h"
#include "lowtide/lowtide.hpp"
#include "lowtide/spill.h"

namespace lowtide::test {

struct Storage {
  Storage(std::size_t bytes, bool card, lowtide_cuda_stream on)
      : size(bytes), on_card(card), stream(on), block(allocate(bytes)), data(block) {
    if (block == nullptr) throw OutOfMemory(lowtide_last_error());
  }
  ~Storage() { free(block); }

  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  [[nodiscard]] void* allocate(std::size_t bytes) const {
    void* found = nullptr;
    lowtide_pool* host = nullptr;
    lowtide_shared_pool("cpu", &host);
    on_card ? lowtide_cuda_allocate(0, bytes, stream, &found)
            : lowtide_allocate(host, bytes, &found);
    return found;
  }
  static void free(void* memory) {
    if (lowtide_cuda_pool_of(memory, nullptr) != nullptr) {
      EXPECT_EQ(lowtide_cuda_free(memory), LOWTIDE_OK);
    } else {
      shared_pool().deallocate(memory);
    }
  }

  const std::size_t size;
  const bool on_card;
  lowtide_cuda_stream stream;
  void* block;
  void* data;
  std::atomic<std::size_t> references = 0;
};

class Tensor {
 public:
  explicit Tensor(std::size_t size, bool on_card = false, lowtide_cuda_stream stream = nullptr)
      : storage_(new Storage(size, on_card, stream)) {
    ++storage_->references;
  }
  Tensor(const Tensor& other) : storage_(other.storage_) { ++storage_->references; }
  Tensor& operator=(const Tensor&) = delete;
  ~Tensor() {
    if (--storage_->references == 0) delete storage_;
  }

  Storage* operator->() const { return storage_; }

 private:
  Storage* storage_;
};

class Saved {
 public:
  explicit Saved(const Tensor& tensor) : tensor_(tensor) {
    static std::atomic<std::uint64_t> position = 0;
    const lowtide_saved_storage saved{
        &kCalls,        tensor.operator->(), {tensor->block, tensor->data, tensor->size},
        tensor->stream, ++position,          0};
    hold_ = lowtide_hold_storage(&saved);
    EXPECT_NE(hold_, nullptr);
  }
  ~Saved() { lowtide_drop_hold(hold_); }

  Saved(const Saved&) = delete;
  Saved& operator=(const Saved&) = delete;

  [[nodiscard]] Tensor use() const { return use_on(tensor_->stream); }
  [[nodiscard]] Tensor use_on(lowtide_cuda_stream stream) const {
    Tensor result = tensor_;
    if (lowtide_use_storage(hold_, result.operator->(), stream) != LOWTIDE_OK) {
      throw std::runtime_error(lowtide_last_error());
    }
    return result;
  }

 private:
  static Storage& at(void* storage) { return *static_cast<Storage*>(storage); }

  static constexpr lowtide_storage_calls kCalls{
      [](void* storage, std::size_t holds) {
        const Storage& of = at(storage);
        return of.references == holds ? lowtide_storage_bytes{of.block, of.data, of.size}
                                      : lowtide_storage_bytes{};
      },
      [](void* storage) {
        at(storage).data = nullptr;
        return std::exchange(at(storage).block, nullptr);
      },
      [](void* storage, void* memory, void* data) {
        at(storage).block = memory;
        at(storage).data = data;
      },
      [](void* user, std::size_t size, void** block) { return *block = at(user).allocate(size); },
      &Storage::free};

  Tensor tensor_;
  lowtide_hold* hold_;
};

}  // namespace lowtide::test
