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

// A handle to an n-dimensional array; copies of the handle refer to the same tensor.
// While a graph is being built, a tensor has a type and a shape but no data.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(std::shared_ptr<TensorImpl> impl) : impl_(std::move(impl)) {}
  // A plain number, as in `x * 2`. It does not widen the type of the tensor beside it.
  template <typename T>
    requires std::is_arithmetic_v<T>
  Tensor(T number) {
    using Wide = std::conditional_t<
        std::is_floating_point_v<T>, double,
        std::conditional_t<sizeof(T) == 8 || std::is_same_v<T, bool>, T, int64_t>>;
    const Wide wide = number;
    become_number(&wide, dtype_of<Wide>());
  }

  // False for a default-constructed handle, which stands for "no tensor".
  bool defined() const { return impl_ != nullptr; }

  DType dtype() const;
  std::string device() const;
  int64_t rank() const;
  Shape shape() const;
  // A negative axis counts from the end.
  Dim dim(int64_t axis) const;

  // These need sizes that are numbers.
  const Ints& sizes() const;
  int64_t size(int64_t axis) const { return dim(axis).number(); }
  int64_t numel() const;
  // In elements.
  const Ints& strides() const;
  bool is_contiguous() const;

  // The first element. Throws if T is not the tensor's type.
  template <typename T>
  const T* data() const {
    return static_cast<const T*>(typed_data(dtype_of<T>()));
  }

  // The value of a tensor with one element.
  double item() const;

  // Autograd; see upslope/autograd.h.
  bool requires_grad() const;
  // For a floating tensor that was not computed from one that requires a gradient.
  const Tensor& set_requires_grad(bool requires_grad = true) const;
  // What backward has accumulated; undefined before that.
  Tensor grad() const;
  void set_grad(const Tensor& gradient) const;
  // A tensor with more than one element needs a gradient to start from.
  void backward(const Tensor& gradient = {}, bool retain_graph = false) const;
  // The same memory, with no history.
  Tensor detach() const;

  // Internal to Upslope.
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

using Tensors = SmallVector<Tensor, 3>;

// A tensor whose values are not set.
Tensor empty(const Ints& sizes, DType dtype = DType::float32);

// Copies `bytes` of row-major data into a new tensor.
Tensor from_bytes(std::span<const std::byte> bytes, const Ints& sizes, DType dtype);

template <typename T>
Tensor tensor(const std::vector<T>& values, const Ints& sizes) {
  return from_bytes(std::as_bytes(std::span(values)), sizes, dtype_of<T>());
}

template <typename T>
Tensor tensor(const std::vector<T>& values) {
  return tensor(values, {static_cast<int64_t>(values.size())});
}

}  // namespace upslope
