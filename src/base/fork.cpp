#include "base/fork.hpp"

#include <pthread.h>

#include "base/check.hpp"

namespace lowtide {
namespace {

/// Sorted by rank. It changes only while the library loads.
constinit ForkHandler* first_handler = nullptr;

}  // namespace

ForkHandler::ForkHandler(Rank rank, void (*before)(), void (*after)(bool)) noexcept
    : rank_(rank), before_(before), after_(after) {
  enlist();
}

ForkHandler::ForkHandler(void (*in_child)()) noexcept : in_child_(in_child) { enlist(); }

void ForkHandler::enlist() noexcept {
  const auto in_parent = [] { run_after(first_handler, false); };
  const auto in_child = [] {
    ++ForkStamp::generation_;
    run_after(first_handler, true);
  };
  if (first_handler == nullptr && pthread_atfork(&run_before, in_parent, in_child) != 0) {
    fatal("there is no memory to register a fork handler");
  }
  ForkHandler** link = &first_handler;
  while (*link != nullptr && (*link)->rank_ < rank_) link = &(*link)->next_;
  next_ = *link;
  *link = this;
}

void ForkHandler::run_before() {
  for (const ForkHandler* each = first_handler; each != nullptr; each = each->next_) {
    if (each->before_ != nullptr) each->before_();
  }
}

void ForkHandler::run_after(const ForkHandler* handler, bool in_child) {
  if (handler == nullptr) return;
  run_after(handler->next_, in_child);
  if (handler->after_ != nullptr) handler->after_(in_child);
  if (in_child && handler->in_child_ != nullptr) handler->in_child_();
}

}  // namespace lowtide
