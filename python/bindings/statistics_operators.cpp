// Scans, searches and order statistics.
#include "bindings/operators.h"

namespace upslope::python {

void define_statistics(Scopes&) {}

}  // namespace upslope::python
