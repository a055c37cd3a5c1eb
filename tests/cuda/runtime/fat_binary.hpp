// Reads the sizes of kernels' parameters from the device code that nvcc embeds in a library.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

namespace standin {

/// By each kernel's mangled name.
using Signatures = std::map<std::string, std::vector<std::size_t>, std::less<>>;

/// `wrapper` is what a library passes to __cudaRegisterFatBinary. Throws if it cannot be read.
Signatures read_signatures(const void* wrapper);

}  // namespace standin
