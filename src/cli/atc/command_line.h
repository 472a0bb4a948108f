// atc takes gflags' syntax (--name=value, --name value, -name=value), which CLI11 does not read.
#pragma once

#include <span>

#include "atc/flags.h"
#include "frontends/formats.h"

namespace upslope::atc {

std::string usage();

// Refuses a flag that is unknown.
Flags parse_flags(std::span<char* const> arguments);

// Refuses what is missing or not supported, and returns notes on what has no effect.
std::vector<std::string> review_flags(const Flags& flags);

// What Huawei's atc would refuse of a conversion that succeeded here.
std::vector<std::string> findings_of(const Flags& flags, ModelFormat format);

}  // namespace upslope::atc
