// What the disk level needs of the operating system. It comes from the linux_ or darwin_ file.
#pragma once

#include <cstddef>
#include <string>

namespace lowtide::spill {

/// Makes a file that never has a name, or returns -1 with `errno` set.
int open_nameless(const std::string& folder);
/// Whether the file's bytes would be kept in memory.
bool is_in_memory(int file);
/// Has transfers go round the page cache, or through it. Returns whether they go round it now.
bool set_direct(int file, bool direct);
/// Writes a part of the file out, and takes it from the page cache. Returns false as `write` fails.
bool evict_from_cache(int file, std::size_t offset, std::size_t size);

}  // namespace lowtide::spill
