// Changes other libraries' symbol tables, for calls that preloading alone would miss.
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <span>

#include "preload/preload.hpp"

namespace lowtide::preload {
namespace {

using Symbol = ElfW(Sym);

struct Library {
  ElfW(Addr) base = 0;
  Symbol* symbols = nullptr;
  const char* names = nullptr;
  const std::uint32_t* hash_table = nullptr;
};

template <typename T>
T* at(ElfW(Addr) address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

Library library_with(void* function) {
  Dl_info info{};
  link_map* map = nullptr;
  if (dladdr1(function, &info, reinterpret_cast<void**>(&map), RTLD_DL_LINKMAP) == 0) return {};
  Library found{.base = map->l_addr};
  for (const ElfW(Dyn)* entry = map->l_ld; entry->d_tag != DT_NULL; ++entry) {
    // On some processors the loader leaves these relative.
    const ElfW(Addr) address =
        entry->d_un.d_ptr + (entry->d_un.d_ptr < found.base ? found.base : 0);
    if (entry->d_tag == DT_SYMTAB) found.symbols = at<Symbol>(address);
    if (entry->d_tag == DT_STRTAB) found.names = at<const char>(address);
    if (entry->d_tag == DT_GNU_HASH) found.hash_table = at<const std::uint32_t>(address);
  }
  return found;
}

/// The table is a header of four words, a Bloom filter, the buckets, and the chains of hashes.
Symbol* find_symbol(const Library& library, const char* name) {
  if (library.hash_table == nullptr || library.symbols == nullptr || library.names == nullptr) {
    return nullptr;
  }
  std::uint32_t hash = 5381;
  for (const char* letter = name; *letter != 0; ++letter) {
    hash = 33 * hash + static_cast<unsigned char>(*letter);
  }
  const std::uint32_t* header = library.hash_table;
  const std::uint32_t* buckets = header + 4 + header[2] * (sizeof(ElfW(Addr)) / sizeof *header);
  const std::uint32_t* chains = buckets + header[0];
  for (std::uint32_t index = buckets[hash % header[0]]; index >= header[1]; ++index) {
    Symbol& symbol = library.symbols[index];
    if (std::strcmp(library.names + symbol.st_name, name) == 0) return &symbol;
    if (chains[index - header[1]] % 2 == 1) break;
  }
  return nullptr;
}

int protection_of(const void* pointer) {
  struct Search {
    ElfW(Addr) address;
    int protection = PROT_READ;
  } search{reinterpret_cast<ElfW(Addr)>(pointer)};
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t /*size*/, void* context) {
        auto& [address, protection] = *static_cast<Search*>(context);
        for (const ElfW(Phdr) & segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
          const ElfW(Addr) offset = address - object->dlpi_addr - segment.p_vaddr;
          if (segment.p_type != PT_LOAD || offset >= segment.p_memsz) continue;
          if ((segment.p_flags & PF_X) != 0) protection |= PROT_EXEC;
          if ((segment.p_flags & PF_W) != 0) protection |= PROT_WRITE;
        }
        return 0;
      },
      &search);
  return search.protection;
}

/// Where the system forbids it, the symbol stays as it is.
void set_value(Symbol& symbol, ElfW(Addr) value) {
  const auto address = reinterpret_cast<ElfW(Addr)>(&symbol.st_value);
  const auto page_size = static_cast<std::size_t>(getpagesize());
  void* page = at<void>(address - address % page_size);
  const int protection = protection_of(&symbol);
  if (mprotect(page, page_size, protection | PROT_WRITE) != 0) return;
  symbol.st_value = value;
  mprotect(page, page_size, protection);
}

}  // namespace

void redirect(const char* name, void* to) {
  void* function = find_next<void>(name);
  const Library library = function != nullptr ? library_with(function) : Library{};
  Symbol* symbol = find_symbol(library, name);
  if (symbol == nullptr || at<void>(library.base + symbol->st_value) != function) return;
  set_value(*symbol, reinterpret_cast<ElfW(Addr)>(to) - library.base);
}

// A library that is opened with RTLD_DEEPBIND, and `ctypes.CDLL("libc.so.6").free`, look a name up
// in the C library itself. Given a block of the pool, that `free` would abort.
//
// Any other next allocator has the same trouble with every block, and might look the names up later
// to find its own next allocator. So this is only for the C library.
void redirect_libc_symbols() {
  const Library libc = library_with(find_next<void>("gnu_get_libc_version"));
  const Library own = library_with(reinterpret_cast<void*>(&redirect_libc_symbols));
  for (const char* name : {"free", "realloc", "malloc_usable_size", "malloc_trim"}) {
    const Symbol* ours = find_symbol(own, name);
    if (ours == nullptr || library_with(find_next<void>(name)).base != libc.base) return;
    redirect(name, at<void>(own.base + ours->st_value));
  }
}

}  // namespace lowtide::preload
