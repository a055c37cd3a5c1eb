#pragma once

#include <string>

namespace lowtide::live {

/// As ProcessView::stage.
std::string open_stage_path();

}  // namespace lowtide::live
