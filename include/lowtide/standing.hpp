// Another name for pool_defaults.hpp, for the programs that include it.
#pragma once

#include "lowtide/pool_defaults.hpp"
