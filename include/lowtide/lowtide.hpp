// The whole C++ interface.
#pragma once

#include "lowtide/advisor.hpp"
#include "lowtide/analysis.hpp"
#include "lowtide/buffer.hpp"
#include "lowtide/error.hpp"
#include "lowtide/events.hpp"
#include "lowtide/memory_resource.hpp"
#include "lowtide/pool.hpp"
#include "lowtide/pool_defaults.hpp"
#include "lowtide/recording.hpp"
#include "lowtide/replay.hpp"
#include "lowtide/scope.hpp"
#include "lowtide/settings.hpp"
#include "lowtide/stats.hpp"
#include "lowtide/stream.hpp"
#include "lowtide/trace.hpp"
