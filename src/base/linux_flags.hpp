// Flags that older C libraries do not name.
#pragma once

namespace lowtide {

inline constexpr int kMremapDontUnmap = 4;           // Linux 5.7
inline constexpr int kMapFixedNoReplace = 0x100000;  // Linux 4.17
inline constexpr int kMadvCold = 20;                 // Linux 5.4
inline constexpr int kMadvPopulateWrite = 23;        // Linux 5.14
inline constexpr int kMadvCollapse = 25;             // Linux 6.1

}  // namespace lowtide
