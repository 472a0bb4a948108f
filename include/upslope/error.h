#pragma once

#include <stdexcept>

namespace upslope {

/// The exception for a bad model, file, shape or graph. Its message names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace upslope
