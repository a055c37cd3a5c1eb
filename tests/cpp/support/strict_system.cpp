#include "support/strict_system.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <fstream>

namespace lowtide::test {
namespace {

using host::Access;
using host::Advice;

Call call_of(Advice advice) {
  if (advice == Advice::kDiscard) return Call::kDiscard;
  if (advice == Advice::kSplit) return Call::kSplit;
  if (advice == Advice::kFreeLazily) return Call::kFreeLazily;
  if (advice == Advice::kWipeOnFork) return Call::kWipeOnFork;
  return advice == Advice::kKeepOnFork ? Call::kKeepOnFork : Call::kSizeAdvice;
}

template <typename Visit>
void each_page(Range range, const Visit& visit) {
  for (Address page = range.begin; page < range.end(); page += kPageSize) visit(page);
}

}  // namespace

StrictSystem::~StrictSystem() {
  EXPECT_TRUE(reservations_.empty() || refused_unreserve_) << "the pool leaked addresses";
  for (const Range range : reservations_) native_->unreserve(range);
}

std::size_t StrictSystem::attempts(Call call) const {
  return attempts_.contains(call) ? attempts_.at(call) : 0;
}

bool StrictSystem::is_backed(Address page) const {
  const auto found = pages_.find(page);
  return found != pages_.end() && found->second.backed;
}

std::size_t StrictSystem::backed_bytes() const {
  return kPageSize * std::ranges::count_if(pages_, [](auto& page) { return page.second.backed; });
}

bool StrictSystem::wipes_on_fork() const {
  return std::ranges::any_of(pages_, [](auto& page) { return page.second.wipe_on_fork; });
}

std::size_t StrictSystem::kernel_mappings() const {
  std::ifstream maps("/proc/self/maps");
  std::size_t count = 0;
  for (std::string line; std::getline(maps, line);) {
    const Range mapping = Range::between(std::stoull(line, nullptr, 16),
                                         std::stoull(line.substr(line.find('-') + 1), nullptr, 16));
    const auto overlaps = [&](Range range) { return !range.overlap(mapping).empty(); };
    if (std::ranges::any_of(reservations_, overlaps)) ++count;
  }
  return count;
}

void StrictSystem::notice_rewritten() {
  for (auto& [address, page] : pages_) {
    if (page.moved_away && !page.backed &&
        host::native_system()->resident({address, kPageSize}) > 0) {
      page.backed = true;
      page.moved_away = false;
    }
  }
}

void StrictSystem::resolve_discards(Range refreshed) {
  notice_rewritten();
  for (auto& [address, page] : pages_) {
    if (page.discarded && !refreshed.contains(address)) page.backed = false;
    page.discarded = false;
  }
}

Address StrictSystem::reserve(std::size_t size) {
  EXPECT_EQ(size % facts_.base_page, 0U);
  if (!allows(Call::kReserve, {0, size})) return 0;
  // The real base page may be smaller than the reported one.
  const std::size_t padded = size + facts_.base_page - native_->facts().base_page;
  const Range raw{native_->reserve(padded), padded};
  if (raw.begin == 0) return 0;
  const Range range{round_up(raw.begin, facts_.base_page), size};
  for (const Range edge :
       {Range::between(raw.begin, range.begin), Range::between(range.end(), raw.end())}) {
    if (!edge.empty()) native_->unreserve(edge);
  }
  reservations_.push_back(range);
  return range.begin;
}

bool StrictSystem::unreserve(Range range) {
  expect_reserved(range, facts_.base_page);
  if (!allows(Call::kUnreserve, range) || !native_->unreserve(range)) {
    refused_unreserve_ = true;
    return false;
  }
  forget_pages(range);
  std::vector<Range> left;
  for (const Range reservation : reservations_) {
    left.push_back(reservation.overlap(Range::between(0, range.begin)));
    left.push_back(reservation.overlap(Range::between(range.end(), SIZE_MAX)));
  }
  std::erase_if(left, [](Range part) { return part.empty(); });
  reservations_ = std::move(left);
  return true;
}

bool StrictSystem::commit(Range range) {
  expect_reserved(range, kPageSize);
  if (!allows(Call::kCommit, range) || !native_->commit(range)) return false;
  const Page fresh{.mapping = ++last_mapping_};
  each_page(range, [&](Address address) {
    Page& page = pages_.try_emplace(address, fresh).first->second;
    EXPECT_TRUE(!page.backed || page.discarded) << "backed a page twice";
    page.backed = true;
    page.discarded = false;
  });
  return true;
}

bool StrictSystem::replace(Range range, Access access) {
  expect_reserved(range, kPageSize);
  if (access == Access::kReadWrite) expect_backed(range);
  EXPECT_FALSE(access == Access::kReadWrite && facts_.writable_capped) << "this could leave a hole";
  if (!allows(Call::kReplace, range) || !native_->replace(range, access)) {
    if (access == Access::kNone) refused_close_ = calls();
    return false;
  }
  access == Access::kReadWrite ? put_mapping(range) : forget_pages(range);
  return true;
}

bool StrictSystem::advise(Range range, Advice advice) {
  const Call call = call_of(advice);
  const bool partial = call == Call::kDiscard || call == Call::kSplit;
  expect_reserved(range, partial ? facts_.base_page : kPageSize);
  if (call != Call::kDiscard) expect_backed(range);
  EXPECT_TRUE(call != Call::kSizeAdvice || facts_.huge_page != 0) << "there are no huge pages";
  // A pool that offers its cache discards some of it too. It releases so only if it cannot close.
  const bool may_release = !reclaims_at_once_ || refused_close_ == calls();
  if (!allows(call, range) || !native_->advise(range, advice)) return false;
  if (call == Call::kFreeLazily) {
    EXPECT_TRUE(facts_.can_free_lazily);
    if (reclaims_at_once_) page_out(range);
    return true;
  }
  std::map<std::uint64_t, std::uint64_t> split;
  const Range whole = range.inner(kPageSize);
  for (auto at = pages_.lower_bound(whole.begin); at != pages_.end() && whole.contains(at->first);
       ++at) {
    Page& page = at->second;
    if (call == Call::kDiscard) {
      page.discarded = page.discarded || may_release;
      continue;
    }
    page.mapping = split.try_emplace(page.mapping, ++last_mapping_).first->second;
    if (call == Call::kSizeAdvice) page.huge = advice == Advice::kHugePages;
    if (call != Call::kSizeAdvice) page.wipe_on_fork = call == Call::kWipeOnFork;
  }
  return true;
}

bool StrictSystem::move(Range from, Address to) {
  const Range onto{to, from.size};
  notice_rewritten();
  EXPECT_TRUE(facts_.can_move);
  expect_reserved(from, kPageSize);
  expect_reserved(onto, kPageSize);
  expect_backed(from);
  each_page(from, [&](Address page) {
    EXPECT_EQ(pages_[page].mapping, pages_[from.begin].mapping) << "a move spans two mappings";
  });
  each_page(onto, [&](Address page) {
    EXPECT_TRUE(!is_backed(page) || pages_[page].discarded) << "moved onto a backed page";
  });
  if (!allows(Call::kMove, from) || !native_->move(from, to)) return false;
  each_page(from, [&](Address page) {
    pages_[page].backed = false;
    pages_[page].moved_away = true;
  });
  put_mapping(onto);
  return true;
}

std::size_t StrictSystem::resident(Range range) {
  expect_reserved(range, facts_.base_page);
  return allows(Call::kResident, range) ? native_->resident(range) : 0;
}

std::optional<std::size_t> StrictSystem::written(Range range, bool shared) {
  expect_reserved(range, facts_.base_page);
  examined_ += range.size;
  return native_->written(range, shared);
}

Duration StrictSystem::populate(Range range) {
  expect_backed(range);
  if (!fault_costs_) return {};
  native_->populate(range);
  return pages_[range.begin].huge ? fault_costs_->first : fault_costs_->second;
}

void StrictSystem::collapse(Range range) {
  expect_backed(range);
  if (allows(Call::kCollapse, range)) native_->collapse(range);
}

void StrictSystem::reclaim() {
  for (const auto& [address, page] : pages_) {
    if (page.backed) page_out({address, kPageSize});
  }
}

// The real kernel decides what goes. With swap it takes written pages too, and brings them back.
void StrictSystem::page_out(Range range) {
  const std::size_t before = native_->written(range, false).value_or(0);
  EXPECT_EQ(madvise(to_pointer(range.begin), range.size, MADV_PAGEOUT), 0);
  lazily_freed_ += excess(before, native_->written(range, false).value_or(0));
}

bool StrictSystem::allows(Call call, Range range) {
  ++attempts_[call];
  const bool refused = policy_ && policy_(call, range);
  if (refused) ++refusals_;
  return !refused;
}

void StrictSystem::expect_reserved(Range range, std::size_t unit) const {
  EXPECT_TRUE(!range.empty() && range == range.inner(unit)) << "not whole units of " << unit;
  const auto holds = [&](Range reservation) { return reservation.overlap(range) == range; };
  EXPECT_TRUE(std::ranges::any_of(reservations_, holds)) << "not within one reservation";
}

void StrictSystem::expect_backed(Range range) const {
  each_page(range, [&](Address page) { EXPECT_TRUE(is_backed(page)) << "the page is vacant"; });
}

void StrictSystem::put_mapping(Range range) {
  const Page fresh{.mapping = ++last_mapping_, .backed = true};
  each_page(range, [&](Address page) { pages_[page] = fresh; });
}

void StrictSystem::forget_pages(Range range) {
  pages_.erase(pages_.lower_bound(range.begin), pages_.lower_bound(range.end()));
}

}  // namespace lowtide::test
