// Looking inside a pool: its layout, and tracers.
#include <gtest/gtest.h>

#include <map>

#include "base/text.hpp"
#include "support/sim_pool.hpp"

namespace lowtide::test {
namespace {

std::map<Piece::State, std::size_t> bytes_by_state(const Pool& pool) {
  std::map<Piece::State, std::size_t> bytes;
  std::size_t reserved = 0;
  for (const Segment& segment : pool.layout()) {
    Address next = to_address(segment.address);
    for (const Piece& piece : segment.pieces) {
      EXPECT_EQ(to_address(piece.address), next);
      next += piece.size;
      bytes[piece.state] += piece.size;
    }
    EXPECT_EQ(next, to_address(segment.address) + segment.size);
    reserved += segment.size;
  }
  EXPECT_EQ(reserved, pool.stats().reserved.current);
  return bytes;
}

TEST(HostLayout, TilesTheReservedMemory) {
  Pool pool;
  std::vector<Buffer> blocks;
  for (std::size_t size = 1; size < 64 * kMiB; size = size * 3 / 2 + 1) {
    blocks.emplace_back(pool, size);
  }
  for (std::size_t index = 0; index < blocks.size(); index += 3) blocks[index].reset();
  pool.empty_cache();
  EXPECT_EQ(bytes_by_state(pool)[Piece::State::kAllocated], pool.stats().allocated.current);
}

LOWTIDE_ON_EACH_STORE(Layout);

TEST_P(Layout, ShowsPendingBlocksAndPrivatePools) {
  AuditedDevice device(spec({.streams = Streams::kUnordered}));
  SimPool pool(device);
  const auto stream = device.stream();
  const PrivatePool graph = pool.create_private_pool();
  const Buffer kept(pool, 1000, {.private_pool = graph});
  use_once(pool, *stream, 4 * kMiB);
  EXPECT_EQ(bytes_by_state(pool)[Piece::State::kPending], 4 * kMiB);
  for (const Segment& segment : pool.layout()) {
    EXPECT_EQ(segment.private_pool == graph, segment.address == kept.data());
    EXPECT_EQ(segment.small, segment.address == kept.data());
  }
  stream->commit();
}

struct EventLog : Tracer {
  void on_allocated(Address /*block*/, std::size_t size, StreamId /*stream*/,
                    PrivatePool /*owner*/) noexcept override {
    text += concat("+", size);
  }
  void on_freed(Address /*block*/, std::size_t size) noexcept override {
    text += concat("-", size);
  }
  void on_stream_use(Address /*block*/, StreamId /*stream*/) noexcept override { text += 's'; }
  void on_pressure(std::size_t /*size*/) noexcept override { text += 'p'; }
  void on_failure(std::size_t /*size*/) noexcept override { text += 'f'; }
  void on_counters(const Stats& stats, const Gauge& /*gauge*/) noexcept override {
    live = stats.requested.current;
  }

  std::string text;
  std::size_t live = 0;
};

TEST(Tracers, ReceiveLiveBlocksAndThenEveryEventInOrder) {
  Pool pool(Settings{{"limit", "8MiB"}});
  Buffer early(pool, 10);
  EventLog log;
  PoolCore::of(pool).add_tracer(log);
  const Buffer late(pool, 5000);
  early.reset();
  EXPECT_NE(refusal(pool, 9 * kMiB), "");
  PoolCore::of(pool).remove_tracer(log);
  const Buffer unseen(pool, 7);
  EXPECT_EQ(log.text, "+10+5000-10pf");
  EXPECT_EQ(log.live, 5000U);
}

}  // namespace
}  // namespace lowtide::test
