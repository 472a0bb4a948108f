#pragma once

#include <stdexcept>

namespace upslope {

// What bad models, files, shapes and graphs raise.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace upslope
