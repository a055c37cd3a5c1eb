// What the manual's C and C++ examples take for granted.
#pragma once

#include <cstdio>
#include <lowtide/lowtide.hpp>
#include <lowtide/vulkan.hpp>
#include <vector>

/// Each example is the body of a member of a class that derives from this.
struct Context {
  std::vector<std::size_t> sizes = {1 << 10, 1 << 20};
};
