// NVIDIA does not document these layouts. test_standin.py tries them on the kernels of PyTorch.
#include "fat_binary.hpp"

#include <dlfcn.h>
#include <elf.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string_view>

namespace standin {
namespace {

struct Wrapper {
  std::uint32_t magic;
  std::uint32_t version;
  const char* binary;
};

struct Header {
  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t size;
  std::uint64_t entries_size;
};

/// Precedes the code for one architecture.
struct Entry {
  static constexpr int kMachineCode = 2;
  static constexpr int kLz4 = 0x2000;
  static constexpr int kZstd = 0x8000;

  std::uint16_t kind;
  std::uint16_t version;
  std::uint32_t header_size;
  std::uint64_t padded_size;
  std::uint32_t packed_size;
  std::array<std::uint32_t, 5> unused;
  std::uint64_t flags;
  std::uint64_t reserved;
  std::uint64_t unpacked_size;
};

/// A section ".nv.info.KERNEL" is a list of these.
struct Attribute {
  static constexpr int kWithPayload = 4;
  static constexpr int kParameter = 0x17;
  static constexpr int kLargeParameter = 0x45;

  std::uint8_t format;
  std::uint8_t kind;
  std::uint16_t payload_size;
};

struct Parameter {
  std::uint32_t index;
  std::uint16_t ordinal;
  std::uint16_t offset;
  std::uint32_t bits;
};

template <typename Record>
Record read(const char* at) {
  Record record;
  std::memcpy(&record, at, sizeof record);
  return record;
}

/// Every system has these libraries, and few have their headers.
template <typename Function>
Function* load(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_LAZY);
  if (handle == nullptr) throw std::runtime_error(dlerror());
  return reinterpret_cast<Function*>(dlsym(handle, name));
}

std::string unpack(const Entry& entry, const char* code) {
  if ((entry.flags & (Entry::kZstd | Entry::kLz4)) == 0) return {code, entry.padded_size};
  std::string image(entry.unpacked_size, 0);
  std::size_t size = 0;
  if ((entry.flags & Entry::kZstd) != 0) {
    using Decompress = std::size_t(void*, std::size_t, const void*, std::size_t);
    size = load<Decompress>("libzstd.so.1", "ZSTD_decompress")(image.data(), image.size(), code,
                                                               entry.packed_size);
  } else {
    size = load<int(const char*, char*, int, int)>("liblz4.so.1", "LZ4_decompress_safe")(
        code, image.data(), static_cast<int>(entry.packed_size), static_cast<int>(image.size()));
  }
  if (size != image.size()) throw std::runtime_error("device code cannot be decompressed");
  return image;
}

std::vector<std::size_t> parameter_sizes(std::string_view section) {
  std::vector<std::size_t> sizes;
  while (!section.empty()) {
    const auto attribute = read<Attribute>(&section.front());
    section.remove_prefix(sizeof attribute);
    if (attribute.format != Attribute::kWithPayload) continue;
    if (attribute.kind == Attribute::kParameter || attribute.kind == Attribute::kLargeParameter) {
      const auto parameter = read<Parameter>(&section.front());
      if (parameter.ordinal >= sizes.size()) sizes.resize(parameter.ordinal + 1);
      sizes[parameter.ordinal] =
          attribute.kind == Attribute::kParameter ? parameter.bits >> 18 : parameter.bits & 0xffff;
    }
    section.remove_prefix(attribute.payload_size);
  }
  return sizes;
}

Signatures signatures_in(std::string_view image) {
  constexpr std::string_view kPrefix = ".nv.info.";
  const auto elf = read<Elf64_Ehdr>(&image.front());
  const auto section = [&](std::size_t index) {
    return read<Elf64_Shdr>(&image.at(elf.e_shoff + index * elf.e_shentsize));
  };
  Signatures found;
  for (std::size_t index = 0; index < elf.e_shnum; ++index) {
    const Elf64_Shdr each = section(index);
    const std::string_view name = &image.at(section(elf.e_shstrndx).sh_offset + each.sh_name);
    if (name.starts_with(kPrefix)) {
      found.emplace(name.substr(kPrefix.size()),
                    parameter_sizes(image.substr(each.sh_offset, each.sh_size)));
    }
  }
  return found;
}

}  // namespace

Signatures read_signatures(const void* wrapper) {
  const char* at = static_cast<const Wrapper*>(wrapper)->binary;
  const auto header = read<Header>(at);
  at += header.size;
  for (const char* end = at + header.entries_size; at < end;) {
    const auto entry = read<Entry>(at);
    at += entry.header_size;
    if (entry.kind == Entry::kMachineCode) return signatures_in(unpack(entry, at));
    at += entry.padded_size;
  }
  throw std::runtime_error("a kernel has no machine code");
}

}  // namespace standin
