// Norms, solves and factorizations of matrices.
#include "bindings/operators.h"

namespace upslope::python {

void define_linalg(Scopes&) {}

}  // namespace upslope::python
