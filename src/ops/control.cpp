#include "ops/control.h"

#include "core/dtype.h"
#include "core/error.h"
#include "core/jit_tracer.h"
#include "core/specialization.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Models write "to the end" as the largest int64, which would overflow arithmetic on sizes. So
// integers are clamped to this magnitude.
constexpr int64_t kMaxMagnitude = int64_t{1} << 48;
// Each size that is read gets a name, and the process never frees a name.
constexpr int64_t kMaxSizes = 16384;

Tensor as_list(const Tensor& values) {
  if (!is_integer(values.dtype())) fail("sizes must be integers, not {}", values.dtype());
  const Tensor wide = cast(values, DType::int64);
  return wide.rank() == 1 ? wide : reshape(wide, {product(values.shape())});
}

}  // namespace

const Op kReadSizesOp{
    .name = "read_sizes",
    .shape_rule = [](std::span<const TensorType>, const Attrs&) { return TensorTypes{}; },
    .can_fold = false};
const Op kCheckOp{
    .name = "check",
    .shape_rule = [](std::span<const TensorType>, const Attrs&) { return TensorTypes{}; },
    .can_fold = false};
const Op kLoopOp{.name = "loop", .min_inputs = 2, .max_inputs = SIZE_MAX, .can_fold = false};
const Op kIfOp{.name = "if", .min_inputs = 1, .max_inputs = SIZE_MAX, .can_fold = false};
static const OpRegistration kRegistration{&kReadSizesOp, &kCheckOp, &kLoopOp, &kIfOp};

void check(const Tensor& condition, const std::string& message) {
  const Attrs attrs{{"expected", int64_t{1}}, {"message", message}};
  if (is_traced(condition)) {
    call(kCheckOp, {&condition, 1}, attrs);
  } else {
    run_check(condition, attrs);
  }
}

void run_check(const Tensor& condition, const Attrs& attrs) {
  const bool actual = condition.item() != 0;
  if (actual == (attrs.integer("expected") != 0)) return;
  const auto& message = attrs.get<std::string>("message");
  if (attrs.has("choice")) throw WrongChoice(message, attrs.get<std::string>("choice"), actual);
  throw Error(message);
}

Shape read_sizes(const Tensor& values) {
  const Tensor list = mirror_on(cpu_device(), known(contiguous(as_list(values))));
  if (list.size(0) > kMaxSizes)
    fail("a list of {} sizes is over the limit of {}", list.size(0), kMaxSizes);
  if (jit_tracer() != nullptr && !has_values(list)) return jit_tracer()->read_sizes(list);
  Shape sizes;
  for (int64_t i = 0; i < list.size(0); ++i) {
    sizes.push_back(is_traced(list) ? tracer()->new_size() : list.data<int64_t>()[i]);
    if (surely_less(sizes.back(), 0))
      fail("a size comes out as {}, which is negative", sizes.back());
  }
  if (is_traced(list)) call(kReadSizesOp, {&list, 1}, {{"names", sizes}});
  return sizes;
}

// A named size is never negative, so x is read as two of them: relu(x) - relu(-x).
Shape read_integers(const Tensor& values) {
  const Tensor list = clamp(as_list(values), -kMaxMagnitude, kMaxMagnitude);
  const Shape parts = read_sizes(relu(cat({list, -list})));
  Shape integers;
  for (size_t i = 0; i < parts.size() / 2; ++i)
    integers.push_back(parts[i] - parts[parts.size() / 2 + i]);
  return integers;
}

}  // namespace upslope
