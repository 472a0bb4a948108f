#include "ops/statistics/scans.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "core/dtype.h"
#include "core/error.h"
#include "core/interrupt.h"
#include "kernels/cpu/reduce/rows.h"
#include "ops/dispatch/devices.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

using Join = FunctionRef<Tensors(const Tensors& earlier, const Tensors& later)>;

Tensors slice_each(Tensors rows, int64_t start, int64_t count, int64_t step) {
  for (Tensor& row : rows) row = slice(row, -1, start, start + count * step, step);
  return rows;
}

// Writes the parts to every other element of the rows, from `start` on.
Tensors interleave(Tensors rows, const Tensors& parts, int64_t start) {
  Shape starts(rows[0].rank(), 0);
  Shape steps(rows[0].rank(), 1);
  starts.back() = start;
  steps.back() = 2;
  for (size_t i = 0; i < rows.size(); ++i) rows[i] = insert(rows[i], parts[i], starts, steps);
  return rows;
}

// A scan along the last axis by any associative operator, in linear time. The scan of the joined
// pairs gives the results at the odd positions, and one more join gives the rest.
Tensors associative_scan(const Tensors& rows, Join join) {
  const int64_t length = rows[0].size(-1);
  if (length < 2) return rows;
  const Tensors odd = associative_scan(
      join(slice_each(rows, 0, length / 2, 2), slice_each(rows, 1, length / 2, 2)), join);
  Tensors results = interleave(rows, odd, 1);
  const int64_t rest = (length - 1) / 2;
  if (rest == 0) return results;
  return interleave(results, join(slice_each(odd, 0, rest, 1), slice_each(rows, 2, rest, 2)), 2);
}

Tensor running(decltype(&maximum) extreme, const Tensor& rows) {
  return associative_scan({rows}, [&](const Tensors& earlier, const Tensors& later) {
    return Tensors{extreme(earlier[0], later[0])};
  })[0];
}

// The extreme so far is at the last element that was the extreme in its own turn.
Tensor record_places_by_scans(decltype(&maximum) extreme, const Tensor& rows) {
  const Tensor is_record = logical_or(eq(rows, running(extreme, rows)), isnan(rows));
  return running(maximum, is_record * to_device(arange(rows.dim(-1)), device_of(rows)));
}

template <typename T, typename Reaches>
KernelPtr prepare_record_places(const Layout& rows, Reaches reaches) {
  return kernel_of([=, length = rows.sizes.back(), count = rows.count()](const Launch& launch) {
    cpu::for_each_row(count / length, length, [&](int64_t row, int) {
      const T* const values = launch.inputs[0].host<T>() + row * length;
      int64_t* const places = launch.outputs[0].host<int64_t>() + row * length;
      int64_t place = 0;
      T record = values[0];
      for (int64_t i = 0; i < length; ++i) {
        if (reaches(values[i], record) || std::isnan(values[i])) {
          place = i;
          record = values[i];
        }
        places[i] = place;
      }
    });
  });
}

KernelPtr record_places_kernel(const Operands& operands, const Attrs& attrs) {
  const Layout& rows = operands.inputs[0];
  const auto prepare = [&](auto reaches) {
    if (rows.dtype == DType::float32) return prepare_record_places<float>(rows, reaches);
    return rows.dtype == DType::float64 ? prepare_record_places<double>(rows, reaches)
                                        : prepare_record_places<int64_t>(rows, reaches);
  };
  return attrs.integer("largest") != 0 ? prepare(std::greater_equal()) : prepare(std::less_equal());
}

// The same in one pass, for float32, float64 or int64 on the CPU. No file holds it.
const Op kRecordPlacesOp{
    .name = "record_places",
    .shape_rule = [](std::span<const TensorType> inputs,
                     const Attrs&) { return TensorTypes{{DType::int64, inputs[0].shape}}; },
    .kernel = record_places_kernel,
    .needs_contiguous_inputs = true,
};

Tensor record_places(decltype(&maximum) extreme, const Tensor& rows) {
  if (tracer() != nullptr || !is_cpu(device_of(rows)) || rows.dtype() == DType::uint64)
    return record_places_by_scans(extreme, rows);
  const DType wide = is_floating(rows.dtype()) ? compute_type(rows.dtype()) : DType::int64;
  return call_one(kRecordPlacesOp, {cast(rows, wide)},
                  {{"largest", int64_t{extreme == maximum ? 1 : 0}}});
}

ValuesAndIndices running_extreme(std::string_view op, decltype(&maximum) extreme, const Tensor& x,
                                 int64_t axis) {
  axis = wrap_axis(op, axis, std::max<int64_t>(x.rank(), 1));
  if (x.rank() == 0) return sort(x, axis, false);
  const Tensor indices = movedim(record_places(extreme, movedim(x.detach(), axis, -1)), -1, axis);
  return {gather(x, axis, indices), indices};
}

Tensor scan_any_rank(std::string_view op, ScanKind kind, const Tensor& x, int64_t axis) {
  axis = wrap_axis(op, axis, std::max<int64_t>(x.rank(), 1));
  return x.rank() == 0 ? clone(x) : scan(kind, x, axis);
}

}  // namespace

Tensor cumprod(const Tensor& x, int64_t axis, std::optional<DType> dtype) {
  const Tensor factors = cast(x, dtype.value_or(is_floating(x.dtype()) ? x.dtype() : DType::int64));
  return scan_any_rank("cumprod", ScanKind::prod, factors, axis);
}

Tensor logcumsumexp(const Tensor& x, int64_t axis) {
  return scan_any_rank("logcumsumexp", ScanKind::logsumexp, cast(x, floating_type(x.dtype())),
                       axis);
}

ValuesAndIndices cummax(const Tensor& x, int64_t axis) {
  return running_extreme("cummax", maximum, x, axis);
}

ValuesAndIndices cummin(const Tensor& x, int64_t axis) {
  return running_extreme("cummin", minimum, x, axis);
}

Tensor diff(const Tensor& x, int64_t times, int64_t axis, const Tensor& prepend,
            const Tensor& append) {
  if (times < 0) fail("diff: n cannot be {}", times);
  axis = wrap_axis("diff", axis, x.rank());
  if (times == 0) return clone(x);
  std::vector<Tensor> parts{prepend, x, append};
  std::erase_if(parts, [](const Tensor& part) { return !part.defined(); });
  Tensor result = parts.size() > 1 ? cat(parts, axis) : x;
  do {
    check_interrupt();
    const Tensor later = slice(result, axis, 1, {});
    const Tensor earlier = slice(result, axis, {}, -1);
    result = result.dtype() == DType::boolean ? ne(later, earlier) : later - earlier;
  } while (--times > 0 && result.dim(axis) != 0);
  return result;
}

Tensor linear_recurrence(const Tensor& factors, const Tensor& terms) {
  return associative_scan({factors, terms}, [](const Tensors& earlier, const Tensors& later) {
    return Tensors{earlier[0] * later[0], later[0] * earlier[1] + later[1]};
  })[1];
}

}  // namespace upslope
