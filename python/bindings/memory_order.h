// Memory order as Python sees it.
//
// A kernel lays its result out as suits it: a convolution's is often channels-last. But strides
// decide which reshapes are views, and programs expect PyTorch's. So such a result has an apparent
// order beside its actual one. Strides, views and copies go by the apparent order, and the elements
// are moved into it only when a view or another library needs them there.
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
  // The order of the inputs' strides, as they are broadcast. Where two disagree, the first decides.
  like_inputs,
  // The same, but the second input decides before the first, as a loss's target may.
  like_target,
  // The order of the first input, whose sizes need not be the result's.
  like_first_input,
  // Row-major, unless the last axis stays the innermost.
  like_inputs_with_dense_rows,
  // Row-major, unless the first input, or every input, is channels-last.
  channels_last_like_first,
  channels_last_like_all,
};

using Inputs = std::span<const Tensor* const>;

// Gives an operator's result its apparent order, unless it shares an input's memory. Usually it
// returns an undefined tensor; during an export it may return a copy to use in the result's place.
Tensor present(const Tensor& result, ResultOrder order, Inputs inputs);
// Marks the result of a convolution, pool or resize, which may be viewed as channels-last whatever
// its actual order is.
Tensor as_window_result(Tensor result);
// Makes a gradient that Python has not yet seen appear row-major, or in the order of its `owner`.
void present_gradient(const Tensor& gradient, const Tensor* owner = nullptr);
// Registers a tensor that Python has got, so that materialize_order() can repoint it.
void track(const Tensor& tensor);

// The strides that Python sees. During an export, they are those of the tensor's example.
Layout apparent_layout(const Tensor& tensor);
// Moves the elements into their apparent order, and every view of them too.
void materialize_order(const Tensor& tensor);

// contiguous() and a reshape, which give a view exactly if the apparent strides allow one.
Tensor apparent_contiguous(const Tensor& x);
Tensor apparent_reshape(const Tensor& x, FunctionRef<Tensor(const Tensor&)> reshape_it);
// Tensor.view. It never gives a writable copy, whose values could silently diverge from x's.
Tensor apparent_view(const Tensor& x, const Shape& sizes);

}  // namespace upslope::python
