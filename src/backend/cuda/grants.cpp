#include "backend/cuda/grants.hpp"

#include <array>

#include "base/log.hpp"
#include "base/text.hpp"

namespace lowtide::cuda {

Result Grants::open(Range range) noexcept {
  const Cards peers = peers_;
  const Cards optional = peers & ~required_;
  Result result = set_access(range, peers);
  if (result == Result::kSuccess || optional == 0) return result;

  // The driver does not say which card refused.
  result = set_access(range, peers & ~optional);
  for (int peer = 0; peer < kMaxCards && result == Result::kSuccess; ++peer) {
    if ((optional & bit(peer)) == 0) continue;
    const Result answer = set_access(range, bit(peer));
    if (answer == Result::kSuccess) continue;
    if ((required_ & bit(peer)) != 0) return answer;  // Since this call began.
    if ((peers_.fetch_and(~bit(peer)) & bit(peer)) == 0) continue;
    try {
      explain_refusal(peer, api_.describe("cuMemSetAccess", answer));
    } catch (const std::bad_alloc&) {
      continue;  // The memory is usable all the same.
    }
  }
  return result;
}

bool Grants::admit(int peer, Need need) {
  if (peer >= kMaxCards) throw Error(concat("only the first ", kMaxCards, " cards can be peers"));
  ever_ |= bit(peer);
  if (need == Need::kRequired) required_ |= bit(peer);
  return (peers_.fetch_or(bit(peer)) & bit(peer)) == 0;
}

void Grants::remove(int peer) {
  if (peer >= kMaxCards) return;
  peers_ &= ~bit(peer);
  required_ &= ~bit(peer);
}

void Grants::open_to(int peer, Range range) const {
  const Grant grant{{.ordinal = peer}};
  api_.check(api_.cuMemSetAccess(range.begin, range.size, &grant, 1), "cuMemSetAccess");
}

Result Grants::set_access(Range range, Cards peers) const {
  std::array<Grant, kMaxCards + 1> grants{{{{.ordinal = owner_}}}};
  std::size_t count = 1;
  for (int peer = 0; peer < kMaxCards; ++peer) {
    if ((peers & bit(peer)) != 0) grants[count++].place.ordinal = peer;
  }
  return api_.cuMemSetAccess(range.begin, range.size, grants.data(), count);
}

void Grants::explain_refusal(int peer, std::string_view why) const {
  say("work on cuda:", peer, " must not use the memory of cuda:", owner_, ": ", why);
}

}  // namespace lowtide::cuda
