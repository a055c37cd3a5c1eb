#include "lowtide/spill.h"

#include "capi/status.hpp"
#include "lowtide/spill.hpp"
#include "spill/spillers.hpp"

using namespace lowtide;
using namespace lowtide::capi;

lowtide_status lowtide_enable_spilling(const char* folder) {
  return guarded([&] { enable_spilling(folder != nullptr ? folder : ""); });
}

lowtide_hold* lowtide_hold_storage(const lowtide_saved_storage* saved) {
  spill::Item* item = nullptr;
  guarded([&] {
    const lowtide_storage_bytes& bytes = required(saved, "saved").bytes;
    if (bytes.size < LOWTIDE_LEAST_SPILLED) return;
    spill::Spiller* spiller =
        spill::spiller_of(to_address(bytes.block), required(saved->calls, "calls"));
    if (spiller != nullptr) item = spiller->hold(*saved);
  });
  return reinterpret_cast<lowtide_hold*>(item);
}

lowtide_status lowtide_use_storage(lowtide_hold* hold, void* user, void* stream) {
  return guarded([&] {
    spill::Item& item = required(reinterpret_cast<spill::Item*>(hold), "hold");
    item.spiller->use(item, user, stream);
  });
}

void lowtide_drop_hold(lowtide_hold* hold) {
  if (auto* item = reinterpret_cast<spill::Item*>(hold)) item->spiller->drop(*item);
}
