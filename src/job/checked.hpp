#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <optional>
#include <type_traits>

namespace lowtide::job {

using Word = std::atomic<std::uint64_t>;
static_assert(Word::is_always_lock_free);

/// One step of FNV-1a, which unlike std::hash is the same in every build.
constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  return (hash ^ value) * 0x100000001b3;
}
inline constexpr std::uint64_t kHashSeed = 0xcbf29ce484222325;

/// A value of several words in shared memory.
///
/// A writer may be stopped or killed halfway, and there may be two at once, so no lock would do.
/// The value has a checksum instead, and one that is torn, garbled or unwritten reads as nothing.
template <typename T>
class Checked {
  static_assert(std::is_trivially_copyable_v<T> && sizeof(T) % sizeof(Word) == 0);

 public:
  void store(const T& value) {
    Words words;
    std::memcpy(words.data(), &value, sizeof value);
    for (std::size_t i = 0; i < words.size(); ++i) words_[i] = words[i];
    checksum_ = checksum(words);
  }

  void clear() { checksum_ = 0; }

  [[nodiscard]] std::optional<T> load() const {
    const std::uint64_t expected = checksum_;
    if (expected == 0) return std::nullopt;
    Words words;
    for (std::size_t i = 0; i < words.size(); ++i) words[i] = words_[i];
    if (checksum(words) != expected) return std::nullopt;
    T value;
    std::memcpy(static_cast<void*>(&value), words.data(), sizeof value);
    return value;
  }

 private:
  using Words = std::array<std::uint64_t, sizeof(T) / sizeof(Word)>;

  static std::uint64_t checksum(const Words& words) {
    std::uint64_t hash = kHashSeed;
    for (const std::uint64_t word : words) hash = mix(mix(hash, word), word >> 32);
    return hash | 1;
  }

  std::array<Word, std::tuple_size_v<Words>> words_;
  Word checksum_;
};

}  // namespace lowtide::job
