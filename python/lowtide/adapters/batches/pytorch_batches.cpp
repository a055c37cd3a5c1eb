// Puts batches under PyTorch's storages. Python calls these with a storage's `_cdata`.

#include <c10/core/StorageImpl.h>
#include <lowtide/batches.h>

#include <cstring>

namespace {

void drop(void* batch) { lowtide_drop_batch(static_cast<lowtide_batch*>(batch)); }

lowtide_batch* batch_of(const c10::StorageImpl* storage) {
  return storage->data_ptr().cast_context<lowtide_batch>(&drop);
}

/// Like PyTorch's own shared memory, it cannot be resized.
void put_under(c10::StorageImpl* storage, lowtide_batch* batch) {
  storage->set_data_ptr_noswap({lowtide_batch_data(batch), batch, &drop, c10::DeviceType::CPU});
  storage->set_nbytes(lowtide_batch_size(batch));
  storage->set_resizable(false);
}

}  // namespace

extern "C" {

LOWTIDE_API bool lowtide_storage_is_batch(const c10::StorageImpl* storage) {
  return batch_of(storage) != nullptr;
}

/// The storage keeps its contents, and is extended to `size`.
LOWTIDE_API lowtide_status lowtide_storage_to_batch(c10::StorageImpl* storage, size_t size) {
  lowtide_batch* batch = nullptr;
  const lowtide_status status = lowtide_allocate_batch(size, &batch);
  if (status != LOWTIDE_OK) return status;
  if (storage->nbytes() > 0) {
    std::memcpy(lowtide_batch_data(batch), storage->data(), storage->nbytes());
  }
  put_under(storage, batch);
  return LOWTIDE_OK;
}

LOWTIDE_API lowtide_status lowtide_storage_send(const c10::StorageImpl* storage,
                                                lowtide_batch_ticket* ticket) {
  return lowtide_send_batch(batch_of(storage), ticket);
}

LOWTIDE_API lowtide_status lowtide_storage_receive(c10::StorageImpl* empty,
                                                   const lowtide_batch_ticket* ticket) {
  lowtide_batch* batch = nullptr;
  const lowtide_status status = lowtide_receive_batch(ticket, &batch);
  if (status == LOWTIDE_OK) put_under(empty, batch);
  return status;
}
}
