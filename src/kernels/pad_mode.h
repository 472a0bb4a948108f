#pragma once

#include <cstdint>

namespace upslope {

// Padding by two gives, for abc: aa abc cc, cb abc ba, or bc abc ab.
enum class PadMode : uint8_t { edge, reflect, wrap };

}  // namespace upslope
