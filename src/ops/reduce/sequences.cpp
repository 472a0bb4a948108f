#include "ops/reduce/sequences.h"

#include <algorithm>

#include "core/dtype.h"
#include "core/error.h"
#include "core/jit_tracer.h"
#include "kernels/cpu/movement/positions.h"
#include "kernels/cpu/reduce/scan.h"
#include "kernels/cpu/reduce/sort.h"
#include "ops/control.h"
#include "ops/creation.h"
#include "ops/movement/movement.h"
#include "ops/movement/rearrange.h"
#include "ops/movement/views.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

constexpr std::array<std::string_view, 3> kScanKinds = {"sum", "prod", "logsumexp"};

void check_rows(std::string_view op, const TensorType& x) {
  if (x.rank() == 0 || x.dtype != compute_type(x.dtype)) {
    fail("{}: is not defined on {} {}", op, x.dtype, x.shape);
  }
}

TensorTypes argsort_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  check_rows("sort", inputs[0]);
  Shape shape = inputs[0].shape;
  const Dim count = product(attrs.get<Shape>("count"));
  if (surely_less(shape.back(), count))
    fail("sort: cannot take {} of {} elements", count, shape.back());
  shape.back() = count;
  return {{DType::int64, shape}};
}

ScanKind scan_kind_of(const Attrs& attrs) {
  const auto* found = std::ranges::find(kScanKinds, attrs.get<std::string>("kind"));
  if (found == kScanKinds.end())
    fail("cumulate: the kind is unknown to this release; update Upslope");
  return static_cast<ScanKind>(found - kScanKinds.begin());
}

TensorTypes scan_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  check_rows("cumulate", inputs[0]);
  if (scan_kind_of(attrs) == ScanKind::logsumexp && !is_floating(inputs[0].dtype)) {
    fail("logcumsumexp: is not defined on integers");
  }
  return {inputs[0]};
}

TensorTypes nonzero_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  const TensorType& mask = inputs[0];
  if (mask.rank() != 1 || mask.dtype != DType::boolean)
    fail("nonzero: is not defined on {} {}", mask.dtype, mask.shape);
  return {{DType::int64, {product(attrs.get<Shape>("count"))}}};
}

// A running count gives each true element its place in the result, from 1 on. The false ones are
// all scattered to place 0, which is then cut off.
Tensors nonzero_body(TensorSpan inputs, const Attrs& attrs) {
  const Tensor chosen = cast(inputs[0], DType::int64);
  const Dim count = product(attrs.get<Shape>("count"));
  const Tensor places = scan(ScanKind::sum, chosen, 0) * chosen;
  return {narrow(scatter_slices(repeated(0, {count + 1}, DType::int64), {&places, 1},
                                arange(chosen.dim(0)), Combine::replace),
                 0, 1, count)};
}

TensorTypes unravel_rule(std::span<const TensorType> inputs, const Attrs& attrs) {
  const auto& sizes = attrs.get<Shape>("shape");
  if (inputs[0].dtype != DType::int64 || sizes.empty())
    fail("unravel: cannot find {} positions in {}", inputs[0].dtype, sizes);
  Shape shape = inputs[0].shape;
  shape.insert(attrs.integer("last") != 0 ? shape.size() : 0, std::ssize(sizes));
  return {{DType::int64, shape}};
}

Tensors unravel_body(TensorSpan inputs, const Attrs& attrs) {
  const auto& sizes = attrs.get<Shape>("shape");
  std::vector<Tensor> coordinates(sizes.size());
  Tensor rest = inputs[0];
  for (size_t axis = sizes.size(); axis-- > 0;) {
    coordinates[axis] = remainder(rest, size_tensor(sizes[axis]));
    if (axis > 0) rest = floor_divide(rest, size_tensor(sizes[axis]));
  }
  return {stack(coordinates, attrs.integer("last") != 0 ? -1 : 0)};
}

KernelPtr unravel_kernel(const Operands& operands, const Attrs& attrs) {
  const Ints sizes = attrs.integers("shape");
  if (std::ranges::min(sizes) < 1) return nullptr;
  return cpu::prepare_unravel(operands, sizes, attrs.integer("last") != 0);
}

Tensor as_rows(const Tensor& x, int64_t axis) {
  return movedim(cast(x, compute_type(x.dtype())), axis, -1);
}

}  // namespace

const Op kArgsortOp{
    .name = "argsort",
    .shape_rule = argsort_rule,
    .kernel =
        [](const Operands& operands, const Attrs& attrs) {
          return cpu::prepare_argsort(operands, attrs.integer("descending") != 0);
        },
    .needs_contiguous_inputs = true,
};

const Op kScanOp{
    .name = "cumulate",
    .shape_rule = scan_rule,
    .kernel = [](const Operands& operands,
                 const Attrs& attrs) { return cpu::prepare_scan(operands, scan_kind_of(attrs)); },
    .output_order = [](std::span<const Layout> inputs, const Ints&,
                       const Attrs&) { return axis_order(inputs[0]); },
};

// It has a kernel to save memory: the body needs several int64 for each element of the mask.
static const Op kNonzeroOp{
    .name = "nonzero",
    .attributes = {"count"},
    .shape_rule = nonzero_rule,
    .body = nonzero_body,
    .kernel = [](const Operands& operands, const Attrs&) { return cpu::prepare_nonzero(operands); },
    .needs_contiguous_inputs = true,
};

static const Op kUnravelOp{
    .name = "unravel",
    .attributes = {"shape", "last"},
    .shape_rule = unravel_rule,
    .body = unravel_body,
    .kernel = unravel_kernel,
    .needs_contiguous_inputs = true,
};

static const OpRegistration kRegistration{&kArgsortOp, &kScanOp, &kNonzeroOp, &kUnravelOp};

Tensor argsort(const Tensor& x, int64_t axis, Dim count, bool descending) {
  const Attrs attrs{{"count", Shape{count}}, {"descending", int64_t{descending ? 1 : 0}}};
  return movedim(call_one(kArgsortOp, {as_rows(x.detach(), axis)}, attrs), -1, axis);
}

ValuesAndIndices topk(const Tensor& x, Dim k, int64_t axis, bool largest) {
  if (surely_less(k, 0)) fail("topk: k cannot be {}", k);
  if (x.rank() == 0) {
    const auto [values, indices] = topk(unsqueeze(x, 0), k, axis, largest);
    return {squeeze(values, {0}), squeeze(indices, {0})};
  }
  const Tensor indices = argsort(x, axis, k, largest);
  return {k == 1 && x.dim(axis) == 1 ? clone(x) : gather(x, axis, indices), indices};
}

ValuesAndIndices sort(const Tensor& x, int64_t axis, bool descending) {
  return topk(x, x.rank() == 0 ? 1 : x.dim(axis), axis, descending);
}

ValuesAndIndices pick_along(const Tensor& x, int64_t axis, const Tensor& indices, bool keepdim) {
  const Tensor values = x.rank() == 0 ? clone(x) : gather(x, axis, indices);
  const Ints dropped = keepdim || x.rank() == 0 ? Ints{} : Ints{axis};
  return {squeeze(values, dropped), squeeze(indices, dropped)};
}

ValuesAndIndices max_along(const Tensor& x, int64_t axis, bool keepdim) {
  return pick_along(x, axis, argmax(x, axis, true), keepdim);
}

ValuesAndIndices min_along(const Tensor& x, int64_t axis, bool keepdim) {
  return pick_along(x, axis, argmin(x, axis, true), keepdim);
}

Tensor cumsum(const Tensor& x, int64_t axis, std::optional<DType> dtype) {
  const Tensor terms = cast(x, dtype.value_or(is_floating(x.dtype()) ? x.dtype() : DType::int64));
  return x.rank() == 0 ? clone(terms) : scan(ScanKind::sum, terms, axis);
}

Tensor scan(ScanKind kind, const Tensor& x, int64_t axis) {
  const Attrs attrs{{"kind", std::string(kScanKinds.at(static_cast<size_t>(kind)))}};
  return cast(movedim(call_one(kScanOp, {as_rows(x, axis)}, attrs), -1, axis), x.dtype());
}

Tensor nonzero_positions(const Tensor& x) {
  const Tensor mask = flatten(cast(x, DType::boolean));
  const bool is_readable = is_at_hand(mask) && mask.is_contiguous();
  const Shape count = is_readable ? Shape{cpu::count_true(bytes_of(mask))} : read_sizes(sum(mask));
  return call_one(kNonzeroOp, {mask}, {{"count", count}});
}

Tensor stacked_coordinates(const Tensor& positions, const Shape& shape, bool is_axis_last) {
  return call_one(kUnravelOp, {positions},
                  {{"shape", shape}, {"last", int64_t{is_axis_last ? 1 : 0}}});
}

std::vector<Tensor> unravel(const Tensor& positions, const Shape& shape) {
  return unbind(stacked_coordinates(positions, shape, /*is_axis_last=*/false), 0);
}

std::vector<Tensor> split_by_data(const Tensor& x, const Tensor& lengths, int64_t axis) {
  axis = wrap_axis("split", axis, x.rank());
  const Shape sizes = read_sizes(lengths);
  const Shape ends = read_sizes(scan(ScanKind::sum, cast(flatten(lengths), DType::int64), 0));
  if (ends.empty()) return {};
  const Tensor whole = require_size(x, axis, ends.back());
  Shape shape = whole.shape();
  Shape starts(x.rank(), 0);
  std::vector<Tensor> parts;
  parts.reserve(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) {
    shape[axis] = sizes[i];
    parts.push_back(crop(whole, starts, shape));
    starts[axis] = ends[i];
  }
  return parts;
}

}  // namespace upslope
