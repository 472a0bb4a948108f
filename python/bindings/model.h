// What the bindings of compile and export share, and how Ctrl-C reaches long calls.
#pragma once

#include "bindings/casters.h"
#include "upslope/model.h"

namespace upslope::python {

// Takes None, a path, or an iterable of dicts of arrays.
void set_calibration(CompileOptions& options, nb::handle calibration);

// Only the main thread gets signals.
bool is_main_thread();
// For an InterruptScope: throws if Ctrl-C was pressed.
void check_signals();

}  // namespace upslope::python
