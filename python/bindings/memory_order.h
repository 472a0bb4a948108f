// Memory order as Python sees it.
//
// A kernel lays its result out as suits it: a convolution's is channels-last. But strides decide
// which reshapes are views, and programs expect PyTorch's. So such a result has an apparent order
// beside its actual one. Strides, views and copies go by the apparent order, and the elements are
// moved into it only when a view or another library needs them there.
//
// All of this runs under the interpreter lock.
#pragma once

#include <span>

#include "core/function_ref.h"
#include "core/tensor.h"

namespace upslope::python {

// How PyTorch lays out an operator's result.
enum class ResultOrder : uint8_t {
  row_major,
  like_inputs,
  // Row-major, unless the last axis stays the innermost.
  like_inputs_with_dense_rows,
  // Row-major, unless the first input, or every input, is channels-last.
  channels_last_like_first,
  channels_last_like_all,
};

using Inputs = std::span<const Tensor* const>;

// Gives an operator's result its apparent order, unless it shares an input's memory. Returns a
// tensor to use instead, as an export may need, or else an undefined one.
Tensor present(const Tensor& result, ResultOrder order, Inputs inputs);
// A gradient that Python has no hold on yet appears row-major, or in the order of its `owner`.
void present_gradient(const Tensor& gradient, const Tensor* owner = nullptr);
// For each tensor that Python gets hold of, so that it can follow its elements when they move.
void track(const Tensor& tensor);

// During an export, that of the tensor's example.
Layout apparent_layout(const Tensor& tensor);
// Moves the elements into their apparent order, and every view of them too.
void materialize_order(const Tensor& tensor);

// Each gives a view exactly if the apparent strides allow one.
Tensor apparent_contiguous(const Tensor& x);
Tensor apparent_reshape(const Tensor& x, FunctionRef<Tensor(const Tensor&)> reshape_it);
// Never gives a copy that can part from x.
Tensor apparent_view(const Tensor& x, const Shape& sizes);

}  // namespace upslope::python
