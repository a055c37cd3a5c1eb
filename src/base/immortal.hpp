#pragma once

namespace lowtide {

/// An object that is never destroyed, since pools and their blocks outlive `main`.
template <typename T>
union Immortal {
 public:
  constexpr Immortal() : value_() {}
  ~Immortal() {}  // NOLINT(modernize-use-equals-default): that would destroy the member.

  T& operator*() { return value_; }
  T* operator->() { return &value_; }

 private:
  T value_;
};

}  // namespace lowtide
