#include "batch/linux_batches.hpp"

#include <bit>

#include "capi/status.hpp"
#include "lowtide/batches.h"

using namespace lowtide;
using namespace lowtide::capi;

namespace {

lowtide_batch* handle_of(batch::Hold& hold) { return reinterpret_cast<lowtide_batch*>(&hold); }
const batch::Hold* hold_of(const lowtide_batch* handle) {
  return reinterpret_cast<const batch::Hold*>(handle);
}

}  // namespace

lowtide_status lowtide_prepare_batches() {
  return guarded([] { batch::prepare(); });
}

lowtide_status lowtide_allocate_batch(size_t size, lowtide_batch** batch) {
  return guarded([&] {
    lowtide_batch*& result = required(batch, "batch") = nullptr;
    if (size == 0) throw InvalidArgument("a batch cannot be empty");
    result = handle_of(batch::allocate(size));
  });
}

lowtide_status lowtide_note_batch_wait(double seconds) {
  return guarded([&] { batch::note_wait(std::chrono::duration<double>(seconds)); });
}

void lowtide_drop_batch(lowtide_batch* batch) {
  if (batch != nullptr) batch::drop(*reinterpret_cast<batch::Hold*>(batch));
}

void* lowtide_batch_data(const lowtide_batch* batch) { return hold_of(batch)->data; }
size_t lowtide_batch_size(const lowtide_batch* batch) { return hold_of(batch)->size; }

lowtide_status lowtide_send_batch(lowtide_batch* batch, lowtide_batch_ticket* ticket) {
  return guarded([&] {
    lowtide_batch_ticket& result = required(ticket, "ticket");
    result = std::bit_cast<lowtide_batch_ticket>(
        batch::send(required(reinterpret_cast<batch::Hold*>(batch), "batch")));
  });
}

lowtide_status lowtide_receive_batch(const lowtide_batch_ticket* ticket, lowtide_batch** batch) {
  return guarded([&] {
    lowtide_batch*& result = required(batch, "batch") = nullptr;
    result = handle_of(batch::receive(std::bit_cast<batch::Ticket>(required(ticket, "ticket"))));
  });
}
