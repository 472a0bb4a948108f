// Operators that pick or place elements by index or mask.
#include "bindings/operators.h"

namespace upslope::python {

void define_indexing(Scopes&) {}

}  // namespace upslope::python
