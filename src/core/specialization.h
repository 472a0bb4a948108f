// The errors that say that a model must be compiled another way (serving/variants.h).
#pragma once

#include <string>
#include <utility>

#include "core/error.h"

namespace upslope {

// A run has found that a condition is not what its graph was compiled for.
class WrongChoice : public Error {
 public:
  WrongChoice(const std::string& message, std::string choice, bool actual)
      : Error(message), choice(std::move(choice)), actual(actual) {}

  std::string choice;
  bool actual;
};

// A symbolic size was used where only a number will do.
class OpenSize : public Error {
 public:
  OpenSize(const std::string& message, Dim size) : Error(message), size(size) {}

  Dim size;
};

}  // namespace upslope
