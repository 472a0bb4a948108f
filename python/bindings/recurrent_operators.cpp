// Recurrent layers.
#include "bindings/operators.h"

namespace upslope::python {

void define_recurrent(Scopes&) {}

}  // namespace upslope::python
