#pragma once

#include "upslope/error.h"

namespace upslope {

// Thrown for an axis that the tensor lacks. In Python it is also an IndexError.
class AxisError : public Error {
 public:
  using Error::Error;
};

}  // namespace upslope
