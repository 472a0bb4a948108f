// The inputs and outputs of a model or an operator, in the program's memory. Call these with the
// lock held.
#pragma once

#include "acl/rt/allocations.h"
#include "runtime/executable.h"

namespace upslope::acl {

using Regions = SmallVector<Region, 3>;

// The part of a buffer that a tensor takes. Refuses memory that the device cannot use.
Region locate_operand(const void* address, size_t size, aclDataType type, const Ints& dims,
                      int device_id);

// Runs the plan with the lock released. An input may overlap an output.
void run_on_regions(const Executable& executable, const Plan& plan, const Regions& inputs,
                    const Regions& outputs);
// The same without a plan. A cache that has one region as its input and output grows in place.
void run_on_regions(const Executable& executable, const Regions& inputs, const TensorTypes& types,
                    const Regions& outputs, const Layouts& layouts);

}  // namespace upslope::acl
