// Random programs against a shadow ledger. A new operation is a method of Program and a row of
// its table; a new kind of machine is a row of kMachines.
#include <gtest/gtest.h>

#include <random>

#include "support/process.hpp"
#include "support/shadow.hpp"
#include "support/test_pool.hpp"

namespace lowtide::test {
namespace {

using host::SystemFacts;

struct Machine {
  const char* name;
  void (*adjust)(SystemFacts&);
  std::size_t refused_percent;
  std::size_t headroom = kUnbounded;
};

class Program {
 public:
  Program(const Machine& machine, unsigned seed)
      : random_(seed),
        pool_(facts_of(machine), {},
              [machine] { return Budget{.capacity = kTiB, .headroom = machine.headroom}; }),
        moves_may_fail_(machine.refused_percent > 0 || !facts_of(machine).can_move) {
    if (machine.headroom == 0) pool_.system().reclaim_at_once();
    // The calls depend on the kernel, so they draw from a generator of their own.
    pool_.system().refuse(
        [&, dice = std::mt19937(seed), undoing = false](Call call, Range) mutable {
          // With both ways to undo the wiping refused, the pool can only end the process.
          const bool last_chance = undoing;
          if (call != Call::kResident) undoing = call == Call::kKeepOnFork;
          if (call == Call::kReplace && last_chance) return false;
          // Pages that an undone move cannot release are lost to the pool's count.
          if (call == Call::kDiscard && resizing_ && commit_refused_) return false;
          const bool refused = dice() % 100 < machine.refused_percent;
          commit_refused_ = commit_refused_ || (refused && call == Call::kCommit);
          return refused;
        });
  }

  void run(int steps) {
    std::vector<const Operation*> deck;
    for (const Operation& operation : operations()) {
      deck.insert(deck.end(), operation.weight, &operation);
    }
    for (int step = 0; step < steps && !testing::Test::HasFailure(); ++step) {
      const Operation& operation = *deck[below(deck.size())];
      SCOPED_TRACE(testing::Message() << "step " << step << ": " << operation.name);
      (this->*operation.run)();
    }
  }

  void finish() {
    while (!shadow_.blocks().empty()) free_one();
    pool_.system().refuse_nothing();
    empty_cache();
    EXPECT_EQ(pool_.stats().reserved.current, 0U);
  }

 private:
  struct Operation {
    const char* name;
    std::size_t weight;
    void (Program::*run)();
  };

  /// Keeps a program quick, while several reservations of a capped machine still fill.
  static constexpr std::size_t kMaxLive = 96 * kMiB;

  static std::span<const Operation> operations() {
    static constexpr std::array kOperations = {
        Operation{"tiny", 60, &Program::allocate_between<1, 2 * kKiB>},
        Operation{"small", 50, &Program::allocate_between<2 * kKiB, kMiB>},
        Operation{"large", 50, &Program::allocate_between<kMiB, 12 * kMiB>},
        Operation{"whole pages", 20, &Program::allocate_pages},
        Operation{"aligned", 15, &Program::allocate_aligned},
        Operation{"zeroed", 15, &Program::allocate_zeroed},
        Operation{"resize", 40, &Program::resize_one},
        Operation{"burst", 1, &Program::allocate_burst},
        Operation{"impossible", 1, &Program::allocate_too_much},
        Operation{"free", 190, &Program::free_one},
        Operation{"free most", 2, &Program::free_most},
        Operation{"bad free", 10, &Program::free_badly},
        Operation{"empty cache", 4, &Program::empty_cache},
        Operation{"configure", 3, &Program::configure},
        Operation{"reset peaks", 5, &Program::reset_peaks},
        Operation{"fork", 2, &Program::fork_child},
    };
    return kOperations;
  }

  static SystemFacts facts_of(const Machine& machine) {
    SystemFacts facts = native_facts();
    machine.adjust(facts);
    return facts;
  }

  std::size_t below(std::size_t bound) { return random_() % bound; }
  std::size_t any_size() { return 1 + below(std::size_t{64} << below(18)); }
  Shadow::Block any_block() {
    const auto index = static_cast<std::ptrdiff_t>(below(shadow_.blocks().size()));
    return std::next(shadow_.blocks().begin(), index)->second;
  }

  /// Follows every call of the pool. Pages discarded in `refreshed` were not released.
  void check(Range refreshed = {}) {
    StrictSystem& system = pool_.system();
    system.resolve_discards(refreshed);
    shadow_.update(system);
    if (std::exchange(detoured_, false)) shadow_.allow_detour(pool_.stats());
    shadow_.expect_counters(pool_.stats());
    EXPECT_FALSE(system.wipes_on_fork());
    if (std::exchange(calls_, system.calls()) != system.calls()) shadow_.expect_contents();
  }

  void allocate(std::size_t size, const Request& request = {}) {
    while (shadow_.expected().allocated.current + size > kMaxLive) free_one();
    const std::size_t refusals = pool_.system().refusals();
    Range range{0, size};
    try {
      range.begin = to_address(pool_.allocate(size, request));
    } catch (const OutOfMemory&) {
      shadow_.count_failure();
    }
    const bool refused = pool_.system().refusals() > refusals;
    detoured_ = refused || (moves_may_fail_ && pool_.system().calls() != calls_);
    if (range.begin == 0) {
      EXPECT_TRUE(refused) << "failed with no cause";
      check();
      return;
    }
    EXPECT_EQ(range.begin % std::max<std::size_t>(request.alignment, 64), 0U);
    EXPECT_TRUE(!request.zeroed || is_zero(range));
    const Shadow::Block block{range, static_cast<std::uint8_t>(1 + below(255)),
                              below(8) == 0 ? kDense : 256 * kKiB};
    stamp(range, block.stamp, block.stride);
    shadow_.add(block);
    check(request.zeroed ? range : Range{});
  }

  template <std::size_t kLeast, std::size_t kMost>
  void allocate_between() {
    allocate(kLeast + below(kMost - kLeast + 1));
  }
  void allocate_pages() { allocate((1 + below(6)) * kPageSize); }
  void allocate_zeroed() { allocate(any_size(), {.zeroed = true}); }

  void allocate_aligned() {
    const Request request{.alignment = std::size_t{1} << below(22), .zeroed = below(4) == 0};
    allocate(any_size(), request);
  }

  /// Enough blocks of one size to fill slabs.
  void allocate_burst() {
    const std::size_t size = kKiB + below(kKiB);
    for (int i = 0; i < 100; ++i) allocate(size);
  }

  void allocate_too_much() {
    EXPECT_THROW(static_cast<void>(pool_.allocate(kMaxBlockSize << below(16))), OutOfMemory);
    shadow_.count_failure();
    check();
  }

  void resize_one() {
    if (shadow_.blocks().empty()) return;
    // The largest of a few, so that some become large enough to move.
    Shadow::Block block = any_block();
    for (std::size_t tries = below(12); tries > 0; --tries) {
      block = std::max(block, any_block(),
                       [](const auto& a, const auto& b) { return a.range.size < b.range.size; });
    }
    const Range old = block.range;
    const std::size_t size = below(4) == 0 ? 1 + below(old.size) : old.size + any_size();
    if (shadow_.expected().allocated.current + size > kMaxLive + old.size) return;

    const std::size_t refusals = pool_.system().refusals();
    resizing_ = true;
    commit_refused_ = false;
    try {
      block.range = {to_address(pool_.reallocate(to_pointer(old.begin), size)), size};
      const std::size_t kept = std::min(size, old.size);
      const std::size_t stamped = size < old.size ? round_down(kept - 1, block.stride) + 1 : kept;
      EXPECT_TRUE(has_stamp(block.range.first(stamped), block.stamp, block.stride));
      stamp(block.range, block.stamp, block.stride);
      shadow_.count_resize();
      shadow_.remove(old.begin);
      shadow_.add(block);
    } catch (const OutOfMemory&) {
      EXPECT_GT(pool_.system().refusals(), refusals) << "failed with no cause";
      shadow_.count_failure();
    }
    resizing_ = false;
    shadow_.allow_copy(pool_.stats());
    const bool vacated = old.size >= 8 * kMiB && block.range.begin != old.begin;
    check(vacated ? Range{} : old.outer(kPageSize));
  }

  void free_one() {
    if (shadow_.blocks().empty()) return;
    const Shadow::Block block = any_block();
    void* pointer = to_pointer(block.range.begin);
    EXPECT_TRUE(has_stamp(block.range, block.stamp, block.stride));
    EXPECT_EQ(pool_.block_size(pointer), block.range.size);
    pool_.deallocate(pointer);
    shadow_.remove(last_freed_ = block.range.begin);
    check(block.range.outer(kPageSize));
  }

  void free_most() {
    for (const std::size_t kept = below(8); shadow_.blocks().size() > kept;) free_one();
  }

  void free_badly() {
    Address address = last_freed_;
    if (!shadow_.blocks().empty() && below(2) == 0) {
      const Range range = any_block().range;
      address = range.begin + round_down(below(range.size), below(2) == 0 ? 1 : 64);
    }
    if (address == 0 || shadow_.blocks().contains(address)) address = to_address(this);
    EXPECT_THROW(pool_.deallocate(to_pointer(address)), InvalidPointer);
    check();
  }

  void empty_cache() {
    const std::size_t refusals = pool_.system().refusals();
    const std::size_t before = shadow_.expected().reserved.current;
    const std::size_t released = pool_.empty_cache();
    check();
    EXPECT_EQ(released, before - shadow_.expected().reserved.current);
    EXPECT_TRUE(shadow_.expected().cached.current == 0 || pool_.system().refusals() > refusals);
  }

  void configure() {
    pool_.configure({{"huge_pages", std::array{"auto", "auto", "always", "never"}.at(below(4))}});
    check();
  }

  void reset_peaks() {
    pool_.reset_peaks();
    shadow_.reset_peaks();
    check();
  }

  void fork_child() {
    EXPECT_TRUE(in_child([&] {
      check();
      for (int i = 0; i < 4; ++i) allocate(any_size());
      finish();
    }));
    check();
  }

  std::mt19937_64 random_;
  TestPool pool_;
  bool moves_may_fail_;
  Shadow shadow_;
  Address last_freed_ = 0;
  std::uint64_t calls_ = 0;
  bool detoured_ = false;
  bool resizing_ = false;
  bool commit_refused_ = false;
};

constexpr std::array kMachines = {
    Machine{"Native", [](SystemFacts&) {}, 0},
    Machine{"RareFailures", [](SystemFacts&) {}, 5},
    Machine{"ManyFailures", [](SystemFacts&) {}, 35},
    Machine{"NoMoves", [](SystemFacts& facts) { facts.can_move = false; }, 10},
    Machine{"NoHugePages", [](SystemFacts& facts) { facts.huge_page = 0; }, 10},
    Machine{"FewMappings", [](SystemFacts& facts) { facts.max_mappings = 120; }, 10},
    Machine{"CappedAddresses", [](SystemFacts& facts) { facts.addresses_capped = true; }, 10},
    Machine{"ShortOfRoom", [](SystemFacts& facts) { facts.can_free_lazily = true; }, 0, 0},
    Machine{"ShortOfRoomAndFailing", [](SystemFacts& facts) { facts.can_free_lazily = true; }, 10,
            0},
    Machine{"LargeBasePages",
            [](SystemFacts& facts) {
              facts.base_page = 64 * kKiB;
              facts.huge_page = 0;
            },
            10},
    Machine{"Mac",
            [](SystemFacts& facts) {
              facts = {.base_page = std::max(facts.base_page, 16 * kKiB),
                       .huge_page = 0,
                       .max_mappings = SIZE_MAX,
                       .addresses_capped = false,
                       .can_move = false};
            },
            10},
};

class Model : public testing::TestWithParam<Machine> {};

// Each run is the same unless given --gtest_random_seed=N, or --gtest_shuffle with --gtest_repeat.
TEST_P(Model, AgreesWithTheShadowLedger) {
  const bool chosen = GTEST_FLAG_GET(shuffle) || GTEST_FLAG_GET(random_seed) != 0;
  const unsigned first = chosen ? testing::UnitTest::GetInstance()->random_seed() : 1;
  for (const unsigned seed : {2 * first, 2 * first + 1}) {
    SCOPED_TRACE(testing::Message() << "--gtest_random_seed=" << first);
    Program program(GetParam(), seed + 1000 * std::string_view(GetParam().name).size());
    program.run(1000);
    program.finish();
  }
}

INSTANTIATE_TEST_SUITE_P(, Model, testing::ValuesIn(kMachines),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace lowtide::test
