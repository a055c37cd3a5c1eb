// Spoils lowtide, for the tests that `make gpu-check` can fail. Loaded ahead of the adapter for
// PyTorch, it takes the adapter's calls. $SABOTAGE names the fault.
#include <dlfcn.h>
#include <lowtide/cuda.h>

#include <cstdlib>
#include <cstring>

#define REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function))

namespace {

bool is_on(const char* fault) {
  const char* chosen = std::getenv("SABOTAGE");
  return chosen != nullptr && std::strcmp(chosen, fault) == 0;
}

}  // namespace

lowtide_status lowtide_cuda_allocate(int device, size_t size, lowtide_cuda_stream stream,
                                     void** block) {
  if (is_on("waste")) size *= 16;
  const lowtide_status status = REAL(lowtide_cuda_allocate)(device, size, stream, block);
  // The pool takes a large block back at once, and so hands it out again.
  if (is_on("overlap") && status == LOWTIDE_OK && size >= 1 << 19) REAL(lowtide_cuda_free)(*block);
  return status;
}

lowtide_status lowtide_cuda_free(void* block) {
  return is_on("overlap") ? LOWTIDE_OK : REAL(lowtide_cuda_free)(block);
}

lowtide_status lowtide_cuda_record_stream(void* block, int device, lowtide_cuda_stream stream) {
  if (is_on("early reuse")) return LOWTIDE_OK;
  return REAL(lowtide_cuda_record_stream)(block, device, stream);
}
