#pragma once

#include "bindings/casters.h"
#include "ops/random.h"

namespace upslope::python {

// Python's Generator.
struct Generator {
  RandomStream stream;
  std::string device = "cpu";
  // The state from which seeds for other processes were last derived, and how many were.
  RandomState derived_from;
  uint64_t derived = 0;
};

// What an operator's `generator` argument chooses. None is the default one.
inline RandomStream stream_of(const Generator* generator) {
  return generator != nullptr ? generator->stream : nullptr;
}

// Adds the private functions that upslope.distributions needs.
void bind_distributions(nb::module_& module);

}  // namespace upslope::python
