// What the bindings of compile and export share.
#pragma once

#include "bindings/casters.h"
#include "upslope/model.h"

namespace upslope::python {

// Takes None, a path, or an iterable of dicts of arrays.
void set_calibration(CompileOptions& options, nb::handle calibration);

// For an InterruptScope: throws if Ctrl-C was pressed.
void check_signals();

}  // namespace upslope::python
