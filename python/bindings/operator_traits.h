// What PyTorch's operators promise beyond their values, where ours would differ by themselves.
#pragma once

#include <string_view>

#include "bindings/memory_order.h"

namespace upslope::python {

// `usual` is that of the operator's family.
ResultOrder result_order_of(std::string_view op, ResultOrder usual);

// Whether it saves an input or a result that PyTorch's does not, which programs may then change.
bool allows_writes_after(std::string_view op);
// The same, but only of a batch that is not row-major, which PyTorch's copies.
bool allows_writes_to_strided_batches(std::string_view op);

}  // namespace upslope::python
