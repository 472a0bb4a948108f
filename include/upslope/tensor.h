/// @file
/// The Tensor class, and tensors from raw data. The operators are in upslope/ops.h.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "upslope/dim.h"
#include "upslope/dtype.h"
#include "upslope/small_vector.h"

namespace upslope {

struct TensorImpl;

/// A handle to an n-dimensional array. Copies of a handle refer to the same tensor, so `const`
/// applies to the handle and not to the elements.
///
/// While a graph is being built, a tensor has a type and a shape but no data. On an undefined
/// tensor, every method but `defined` throws `Error`.
class Tensor {
 public:
  /// An undefined tensor, which stands for "no tensor", as for an absent bias.
  Tensor() = default;
  /// A plain number, as in `x * 2`. It does not widen the type of the tensor that it is used with.
  template <typename T>
    requires std::is_arithmetic_v<T>
  Tensor(T number) {
    using Wide = std::conditional_t<
        std::is_floating_point_v<T>, double,
        std::conditional_t<sizeof(T) == 8 || std::is_same_v<T, bool>, T, int64_t>>;
    const Wide wide = number;
    become_number(&wide, dtype_of<Wide>());
  }

  /// Whether the handle refers to a tensor. A default-constructed one does not.
  bool defined() const { return impl_ != nullptr; }

  /// The type of the elements.
  DType dtype() const;
  /// Where the elements are, such as "cpu" or "cuda:0".
  std::string device() const;
  /// The number of axes.
  int64_t rank() const;
  /// The size of each axis. While a graph is being built, a size may be symbolic.
  Shape shape() const;
  /// The size of one axis. A negative axis counts from the end.
  Dim dim(int64_t axis) const;

  /// Like `shape`, as numbers. Throws if a size is symbolic.
  const Ints& sizes() const;
  /// Like `dim`, as a number. Throws if the size is symbolic.
  int64_t size(int64_t axis) const { return dim(axis).number(); }
  /// The number of elements. Throws if that is symbolic.
  int64_t numel() const;
  /// For each axis, the distance in memory between neighbours, in elements. A result need not be
  /// row-major: a convolution's is channels-last.
  const Ints& strides() const;
  /// Whether the elements are in row-major order, with no gaps.
  bool is_contiguous() const;

  /// The address of the first element; the others follow `strides`, so call `contiguous` first to
  /// read them in order. Throws if `T` is not the element type, or the tensor is not on the CPU.
  template <typename T>
  const T* data() const {
    return static_cast<const T*>(typed_data(dtype_of<T>()));
  }

  /// The value of a tensor with one element, of any type and on any device. Throws for any other.
  double item() const;

  /// Whether operators on this tensor are recorded for `backward`.
  bool requires_grad() const;
  /// Turns recording on or off for this tensor, and returns it. Only a floating tensor can require
  /// a gradient, and only a leaf, which no recorded operator made, can stop.
  const Tensor& set_requires_grad(bool requires_grad = true) const;
  /// The sum of the gradients that backward passes have left here; undefined before the first.
  Tensor grad() const;
  /// Replaces `grad` with a tensor of the same type, shape and device, or clears it with `{}`.
  void set_grad(const Tensor& gradient) const;
  /// Adds this tensor's gradient to `grad` of each leaf that it was computed from.
  ///
  /// `gradient` is that of this tensor, and may be left out if it has one element. `retain_graph`
  /// keeps the saved tensors, which another pass through the same graph needs.
  void backward(const Tensor& gradient = {}, bool retain_graph = false) const;
  /// A tensor that shares this one's memory, and has no history.
  Tensor detach() const;

  // Internal to Upslope.
  explicit Tensor(std::shared_ptr<TensorImpl> impl) : impl_(std::move(impl)) {}
  TensorImpl& impl() const {
    if (!impl_) throw_undefined();
    return *impl_;
  }
  const std::shared_ptr<TensorImpl>& shared_impl() const { return impl_; }

 private:
  [[noreturn]] static void throw_undefined();
  void become_number(const void* value, DType dtype);
  const void* typed_data(DType dtype) const;

  std::shared_ptr<TensorImpl> impl_;
};

/// A list of tensors, which holds a few without allocating.
using Tensors = SmallVector<Tensor, 3>;

/// A new tensor on the CPU, whose elements are not initialized.
Tensor empty(const Ints& sizes, DType dtype = DType::float32);

/// Copies row-major data into a new tensor on the CPU. Throws unless `bytes` has just the size that
/// `sizes` and `dtype` need.
Tensor from_bytes(std::span<const std::byte> bytes, const Ints& sizes, DType dtype);

/// Copies row-major values into a new tensor of these sizes, whose element type is `T`.
///
/// ```cpp
/// const Tensor x = tensor<float>({1, 2, 3, 4, 5, 6}, {2, 3});
/// ```
template <typename T>
Tensor tensor(const std::vector<T>& values, const Ints& sizes) {
  return from_bytes(std::as_bytes(std::span(values)), sizes, dtype_of<T>());
}

/// Copies the values into a new tensor with one axis.
template <typename T>
Tensor tensor(const std::vector<T>& values) {
  return tensor(values, {static_cast<int64_t>(values.size())});
}

/// Hands the freed memory that Upslope keeps for reuse back to the system, on the CPU and on each
/// GPU in use, so that other libraries and processes can have it.
void empty_cache();

}  // namespace upslope
