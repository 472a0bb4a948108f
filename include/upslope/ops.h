// The operators, under PyTorch's names and with its broadcasting and type promotion. Negative axes
// count from the end. Wherever a Tensor is taken, a plain number will do.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "upslope/tensor.h"

namespace upslope {

// Creation

Tensor full(const Shape& shape, const Tensor& value, DType dtype = DType::float32);
Tensor zeros(const Shape& shape, DType dtype = DType::float32);
Tensor ones(const Shape& shape, DType dtype = DType::float32);
// 0, 1, ..., count - 1.
Tensor arange(Dim count, DType dtype = DType::int64);

// Random numbers. One seed gives the same numbers on any number of threads.

void manual_seed(uint64_t seed);
// Uniform in [0, 1).
Tensor rand(const Ints& sizes, DType dtype = DType::float32);
Tensor randn(const Ints& sizes, DType dtype = DType::float32);
// Uniform in [low, high).
Tensor randint(int64_t low, int64_t high, const Ints& sizes, DType dtype = DType::int64);

// Copies

Tensor clone(const Tensor& x);
// These two return x itself if it is already so.
Tensor contiguous(const Tensor& x);
Tensor cast(const Tensor& x, DType dtype);
// To "cpu", "cuda", "opencl:1" and so on; x itself if it is there.
Tensor to_device(const Tensor& x, const std::string& device);

// Arithmetic

Tensor neg(const Tensor& x);
Tensor abs(const Tensor& x);
Tensor sign(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor ceil(const Tensor& x);
Tensor round(const Tensor& x);
Tensor trunc(const Tensor& x);
Tensor square(const Tensor& x);
Tensor reciprocal(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor rsqrt(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor expm1(const Tensor& x);
Tensor log(const Tensor& x);
Tensor log1p(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor erf(const Tensor& x);

Tensor add(const Tensor& a, const Tensor& b);
Tensor sub(const Tensor& a, const Tensor& b);
Tensor mul(const Tensor& a, const Tensor& b);
// Integers give float32.
Tensor div(const Tensor& a, const Tensor& b);
Tensor floor_divide(const Tensor& a, const Tensor& b);
Tensor remainder(const Tensor& a, const Tensor& b);
Tensor fmod(const Tensor& a, const Tensor& b);
Tensor pow(const Tensor& base, const Tensor& exponent);
Tensor minimum(const Tensor& a, const Tensor& b);
Tensor maximum(const Tensor& a, const Tensor& b);
Tensor logaddexp(const Tensor& a, const Tensor& b);
// An undefined bound is no bound.
Tensor clamp(const Tensor& x, const Tensor& low, const Tensor& high);
Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b);

inline Tensor operator-(const Tensor& x) { return neg(x); }
inline Tensor operator+(const Tensor& a, const Tensor& b) { return add(a, b); }
inline Tensor operator-(const Tensor& a, const Tensor& b) { return sub(a, b); }
inline Tensor operator*(const Tensor& a, const Tensor& b) { return mul(a, b); }
inline Tensor operator/(const Tensor& a, const Tensor& b) { return div(a, b); }

// Comparisons and logic

Tensor eq(const Tensor& a, const Tensor& b);
Tensor ne(const Tensor& a, const Tensor& b);
Tensor lt(const Tensor& a, const Tensor& b);
Tensor le(const Tensor& a, const Tensor& b);
Tensor gt(const Tensor& a, const Tensor& b);
Tensor ge(const Tensor& a, const Tensor& b);
Tensor isnan(const Tensor& x);
Tensor isinf(const Tensor& x);
Tensor isfinite(const Tensor& x);
Tensor logical_not(const Tensor& x);
Tensor logical_and(const Tensor& a, const Tensor& b);
Tensor logical_or(const Tensor& a, const Tensor& b);
Tensor logical_xor(const Tensor& a, const Tensor& b);
Tensor bitwise_not(const Tensor& x);
Tensor bitwise_and(const Tensor& a, const Tensor& b);
Tensor bitwise_or(const Tensor& a, const Tensor& b);
Tensor bitwise_xor(const Tensor& a, const Tensor& b);

// Activations

Tensor relu(const Tensor& x);
Tensor leaky_relu(const Tensor& x, const Tensor& negative_slope = 0.01);
Tensor elu(const Tensor& x, const Tensor& alpha = 1.0);
Tensor sigmoid(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor silu(const Tensor& x);
Tensor gelu(const Tensor& x, bool tanh_approximation = false);
Tensor softplus(const Tensor& x);
Tensor hardsigmoid(const Tensor& x);
Tensor hardswish(const Tensor& x);

// Reductions. No axes means all of them.

Tensor sum(const Tensor& x, const Ints& axes = {}, bool keepdim = false);
Tensor mean(const Tensor& x, const Ints& axes = {}, bool keepdim = false);
Tensor prod(const Tensor& x, const Ints& axes = {}, bool keepdim = false);
Tensor amax(const Tensor& x, const Ints& axes = {}, bool keepdim = false);
Tensor amin(const Tensor& x, const Ints& axes = {}, bool keepdim = false);
Tensor any(const Tensor& x, const Ints& axes = {}, bool keepdim = false);
Tensor all(const Tensor& x, const Ints& axes = {}, bool keepdim = false);
// With no axis, the position in the flattened tensor.
Tensor argmax(const Tensor& x, std::optional<int64_t> axis = {}, bool keepdim = false);
Tensor argmin(const Tensor& x, std::optional<int64_t> axis = {}, bool keepdim = false);
// Divides by the count less `correction`.
Tensor var(const Tensor& x, const Ints& axes = {}, double correction = 1, bool keepdim = false);
Tensor logsumexp(const Tensor& x, const Ints& axes = {}, bool keepdim = false);
Tensor softmax(const Tensor& x, int64_t axis);
Tensor log_softmax(const Tensor& x, int64_t axis);
// Over the last axes, which must be `shape`. The weight and the bias may be undefined.
Tensor layer_norm(const Tensor& x, const Shape& shape, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);

struct CrossEntropyOptions {
  Tensor weight;  // one for each class
  int64_t ignore_index = -100;
  std::string reduction = "mean";  // or "sum" or "none"
  double label_smoothing = 0;
};
// The classes lie along axis 1, or are the only axis. The target holds their numbers, or
// probabilities in the shape of the scores.
Tensor cross_entropy(const Tensor& scores, const Tensor& target,
                     const CrossEntropyOptions& options = {});

// Products

Tensor matmul(const Tensor& a, const Tensor& b);

// Views: the result shares memory with x. reshape and flatten copy if they must.

// One size may be -1.
Tensor reshape(const Tensor& x, const Shape& shape);
Tensor flatten(const Tensor& x, int64_t first_axis = 0, int64_t last_axis = -1);
Tensor squeeze(const Tensor& x, const Ints& axes);
Tensor unsqueeze(const Tensor& x, int64_t axis);
Tensor permute(const Tensor& x, const Ints& order);
Tensor transpose(const Tensor& x, int64_t axis_a, int64_t axis_b);
Tensor movedim(const Tensor& x, int64_t from, int64_t to);
// A size of -1 keeps that axis as it is.
Tensor expand(const Tensor& x, const Shape& shape);
Tensor narrow(const Tensor& x, int64_t axis, Dim start, Dim length);
// As Python's x[start:end:step] along one axis.
Tensor slice(const Tensor& x, int64_t axis, std::optional<Dim> start, std::optional<Dim> end,
             int64_t step = 1);
Tensor select(const Tensor& x, int64_t axis, Dim index);
std::vector<Tensor> split(const Tensor& x, const Shape& lengths, int64_t axis = 0);

// Data movement

Tensor cat(const std::vector<Tensor>& parts, int64_t axis = 0);
Tensor stack(const std::vector<Tensor>& parts, int64_t axis = 0);
// The indices may have any shape, which takes the axis's place.
Tensor index_select(const Tensor& x, int64_t axis, const Tensor& indices);
// The indices have x's rank, and each picks along the axis at its own position.
Tensor gather(const Tensor& x, int64_t axis, const Tensor& indices);

// Writes into x, which autograd records. The other operand must broadcast to x.

void copy_(const Tensor& x, const Tensor& source);
void add_(const Tensor& x, const Tensor& other);
void sub_(const Tensor& x, const Tensor& other);
void mul_(const Tensor& x, const Tensor& other);
void div_(const Tensor& x, const Tensor& other);

}  // namespace upslope
