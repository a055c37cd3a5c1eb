#include "support/failing_new.hpp"

#include <cstdlib>

namespace lowtide::test {
namespace {

thread_local int successes_left = -1;
thread_local bool new_has_thrown = false;
thread_local bool new_is_exempt = false;

[[maybe_unused]] void* allocate_or_fail(std::size_t size) {
  if (!new_is_exempt && successes_left == 0) {
    new_has_thrown = true;
    throw std::bad_alloc();
  }
  if (!new_is_exempt && successes_left > 0) --successes_left;
  void* block = std::malloc(size == 0 ? 1 : size);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

}  // namespace

FailingNew::FailingNew(int successes) {
  successes_left = successes;
  new_has_thrown = false;
}
FailingNew::~FailingNew() { successes_left = -1; }
bool FailingNew::has_thrown() { return new_has_thrown; }
void FailingNew::exempt(bool exempt) { new_is_exempt = exempt; }

}  // namespace lowtide::test

#ifndef __SANITIZE_THREAD__
// A sanitizer has its own of each form, so all that pair with these must be replaced too.
void* operator new(std::size_t size) { return lowtide::test::allocate_or_fail(size); }
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  try {
    return lowtide::test::allocate_or_fail(size);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*size*/) noexcept { std::free(block); }
void operator delete(void* block, const std::nothrow_t& /*tag*/) noexcept { std::free(block); }
#endif
