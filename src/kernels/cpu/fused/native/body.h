#pragma once

#include "kernels/cpu/fused/native/frame.h"

namespace upslope::cpu::x86 {

// Writes the loop's body for one vector: the one that lies `vector` vectors past the current
// column. If `is_masked`, it touches only the lanes of the frame's mask.
void write_body(Assembler& out, const Frame& frame, int vector, bool is_masked);

}  // namespace upslope::cpu::x86
