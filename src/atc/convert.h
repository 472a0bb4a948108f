#pragma once

#include "atc/flags.h"
#include "core/file.h"

namespace upslope::atc {

// Compiles as atc's flags say, and returns the file that it wrote. Each error is a Refusal.
Path convert(const Flags& flags);

}  // namespace upslope::atc
