#pragma once

#include "atc/flags.h"
#include "core/file.h"
#include "frontends/formats.h"

namespace upslope::atc {

struct Converted {
  Path output;
  ModelFormat format;
};

// Compiles as atc's flags say, and returns the file that it wrote. Each error is a Refusal.
Converted convert(const Flags& flags);

}  // namespace upslope::atc
