// The device code gives the size of each argument, and not its type. So any aligned word of an
// argument that is an address of a device's memory counts as a write of one byte there. Only the
// commonest kernel, PyTorch's loop over contiguous tensors, is known better.
#include "kernels.hpp"

#include <array>
#include <cstring>
#include <mutex>
#include <span>
#include <string_view>
#include <unordered_map>

#include "fat_binary.hpp"
#include "standin.h"

namespace standin {
namespace {

using Doubt = StandinUse::Doubt;
using Word = std::uintptr_t;

/// An argument this large is a table of tensors, with slots that nothing has filled.
constexpr std::size_t kTableSize = 2048;
/// Smaller words are sizes and strides.
constexpr Word kLowestAddress = Word{1} << 32;

struct Kernel {
  const void* binary;
  const char* name;
};

struct Registry {
  std::mutex mutex;
  std::unordered_map<const void*, Kernel> kernels;
  std::unordered_map<const void*, Signatures> binaries;  ///< Read at their first launch.
};

Registry& registry() {
  static auto* const instance = new Registry;  // Libraries register before main, and launch after.
  return *instance;
}

std::pair<const char*, std::span<const std::size_t>> name_and_sizes(const void* function) {
  auto& [mutex, kernels, binaries] = registry();
  const std::scoped_lock lock(mutex);
  const auto [binary, name] = kernels.at(function);
  if (!binaries.contains(binary)) binaries[binary] = read_signatures(binary);
  return {name, binaries[binary].at(name)};
}

std::vector<Word> words_of(const void* argument, std::size_t size) {
  std::vector<Word> words(size / sizeof(Word));
  if (!words.empty()) std::memcpy(words.data(), argument, words.size() * sizeof(Word));
  return words;
}

std::vector<StandinUse> guess_uses(void** arguments, std::span<const std::size_t> sizes) {
  std::vector<StandinUse> uses;
  for (const std::size_t size : sizes) {
    const Doubt doubt = size < kTableSize ? Doubt::some : Doubt::stale;
    for (const Word word : words_of(*arguments++, size))
      if (word >= kLowestAddress) uses.push_back({word, 1, true, doubt});
  }
  return uses;
}

/// Its arguments are a count of elements, a function, and the output followed by the inputs. An
/// element has at least one byte.
std::vector<StandinUse> elementwise_uses(void** arguments, std::span<const std::size_t> sizes) {
  const auto count = static_cast<std::size_t>(*static_cast<const int*>(arguments[0]));
  std::vector<StandinUse> uses;
  for (const Word tensor : words_of(arguments[2], sizes[2]))
    uses.push_back({tensor, count, uses.empty(), Doubt::none});
  return uses;
}

}  // namespace

void register_kernel(const void* function, const void* binary, const char* name) {
  const std::scoped_lock lock(registry().mutex);
  registry().kernels[function] = {binary, name};
}

int launch_kernel(const void* function, void** arguments, void* stream) {
  const auto [name, sizes] = name_and_sizes(function);
  const bool elementwise =
      std::string_view(name).starts_with("_ZN2at6native29vectorized_elementwise_kernel");
  const auto uses = elementwise ? elementwise_uses(arguments, sizes) : guess_uses(arguments, sizes);
  return standin_launch(stream, name, uses.data(), uses.size());
}

void wipe_stack() {
  std::array<char, 32768> below;
  explicit_bzero(below.data(), below.size());
}

}  // namespace standin
