// Views that depend on how a tensor lies in memory, or that change the tensor itself.
#pragma once

#include <optional>
#include <string_view>

#include "core/function_ref.h"
#include "core/tensor.h"

namespace upslope::python {

// Tensor.as_strided. `offset` counts from the start of the storage.
Tensor view_by_strides(const Tensor& x, const Ints& sizes, const Ints& strides,
                       std::optional<int64_t> offset);
// Tensor.view(dtype).
Tensor view_as_dtype(const Tensor& x, DType dtype);
// Gives x the layout and the history of a view of all its elements, as unsqueeze_ does.
void become_view(std::string_view op, const Tensor& x, FunctionRef<Tensor()> take_view);

}  // namespace upslope::python
