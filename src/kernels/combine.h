#pragma once

#include <cstdint>

namespace upslope {

// How a scattered value meets the element at its place. .om files store these numbers.
enum class Combine : uint8_t { replace, add, multiply, min, max };

}  // namespace upslope
