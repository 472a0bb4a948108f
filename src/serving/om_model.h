#pragma once

#include "core/file.h"
#include "ops/dispatch/custom.h"
#include "upslope/model.h"

namespace upslope {

// Whether to read the file as an .om file. One that is damaged then gets the reader's message.
bool is_om(const SharedBytes& file, const Path& path);

// Throws if `threads` is negative.
void check_thread_cap(int threads);

Model open_om(const SharedBytes& file, Device& device, int threads, const CustomOperators& custom);

}  // namespace upslope
