// What PyTorch's operators promise beyond their values: the memory order of the result, which
// tensors may be changed before backward, and what autocast does. Only an operator that differs
// from its family is listed.
#pragma once

#include <string_view>

#include "bindings/memory_order.h"

namespace upslope::python {

// Some of our operators save an input or a result for backward that PyTorch's do not. A program
// written for PyTorch may then change that tensor in place, so it must be copied first.
enum class LaterWrites : uint8_t {
  refused,  // PyTorch saves the same tensors
  allowed,
  // Only if a batch of matrices is not row-major, since PyTorch then saves a copy.
  allowed_for_strided_batches,
  // Only in the form `2 / x`, which to PyTorch is a reciprocal and does not save x.
  allowed_when_reflected,
};

// The type to which autocast converts an operator's floating arguments.
enum class Autocast : uint8_t { none, lower, float32, float32_on_gpus };

struct OperatorTraits {
  ResultOrder order = ResultOrder::row_major;
  LaterWrites later_writes = LaterWrites::refused;
  Autocast autocast = Autocast::none;
  // Whether its result takes the default floating type, if it makes floats of integers.
  bool follows_default_float = false;

  // For a call by name, with these tensors as its arguments.
  bool allows_writes(Inputs inputs) const {
    return later_writes == LaterWrites::allowed ||
           (later_writes == LaterWrites::allowed_for_strided_batches && has_strided_batch(inputs));
  }

 private:
  static bool has_strided_batch(Inputs inputs);
};

// `family_order` is the usual one in the file that binds the operator.
OperatorTraits traits_of(std::string_view op, ResultOrder family_order = ResultOrder::row_major);

}  // namespace upslope::python
