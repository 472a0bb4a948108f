#include "kernels/cpu/decoder/row_kernels.h"

#include <cmath>

#include "core/error.h"
#include "kernels/cpu/movement/staging.h"
#include "kernels/cpu/reduce/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/decoder/row_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

void normalize_row(const float* x, const float* weight, int64_t width, float epsilon, float* out) {
  Vector<float> sum = splat(0.0F);
  Vector<float> other = sum;  // two chains, to hide the latency
  for_each_vector<float>(width, [&](int64_t i, int64_t lanes) HWY_ATTR {
    const Vector<float> value = load_first(x + i, lanes);
    sum = hn::MulAdd(value, value, std::exchange(other, sum));
  });
  const float total = hn::GetLane(hn::SumOfLanes(Tag<float>(), hn::Add(sum, other)));
  const Vector<float> scale = splat(1 / std::sqrt(total / static_cast<float>(width) + epsilon));
  for_each_vector<float>(width, [&](int64_t i, int64_t lanes) HWY_ATTR {
    store_first(hn::Mul(hn::Mul(load_first(x + i, lanes), scale), load_first(weight + i, lanes)),
                out + i, lanes);
  });
}

// The compiler vectorises both loops.
void rotate_row(const float* __restrict x, const float* cosines, const float* sines, int64_t pairs,
                bool is_interleaved, float* __restrict out) {
  const auto rotate = [&](int64_t pair, int64_t real, int64_t imaginary) HWY_ATTR {
    out[real] = x[real] * cosines[pair] - x[imaginary] * sines[pair];
    out[imaginary] = x[real] * sines[pair] + x[imaginary] * cosines[pair];
  };
  for (int64_t i = 0; is_interleaved && i < pairs; ++i) rotate(i, 2 * i, 2 * i + 1);
  for (int64_t i = 0; !is_interleaved && i < pairs; ++i) rotate(i, i, pairs + i);
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(normalize_row);
HWY_EXPORT(rotate_row);

KernelPtr prepare_rms_norm(const Operands& operands, double epsilon) {
  const Layout& x = operands.inputs[0];
  if (x.dtype != DType::float32) return nullptr;
  Staging staging;
  staging.make_contiguous(0, x, x.dtype);
  staging.make_contiguous(1, operands.inputs[1], x.dtype);
  const int64_t width = x.sizes.back();
  const int64_t rows = x.count() / width;
  return staging.around(kernel_of([=](const Launch& launch) {
    for_each_row(rows, width, [&](int64_t row, int) {
      HWY_DYNAMIC_DISPATCH(normalize_row)
      (launch.inputs[0].host<float>() + row * width, launch.inputs[1].host<float>(), width,
       static_cast<float>(epsilon), launch.outputs[0].host<float>() + row * width);
    });
  }));
}

KernelPtr prepare_rotary_embedding(const Operands& operands, bool is_interleaved) {
  const Layout& x = operands.inputs[0];
  const Layout& table = operands.inputs[1];
  if (x.dtype != DType::float32 || x.strides[3] != 1) return nullptr;
  Staging staging;
  for (const size_t i : {1, 2}) staging.make_contiguous(i, operands.inputs[i], x.dtype);
  const Layout positions = broadcast_layout(operands.inputs[3], {x.sizes[0], x.sizes[2]});
  return staging.around(kernel_of([=, out = operands.outputs[0]](const Launch& launch) {
    const int64_t width = x.sizes[3];
    const int64_t pairs = table.sizes[1];
    for_each_row(positions.count(), x.sizes[1] * width, [&](int64_t token, int) {
      const int64_t sequence = token / x.sizes[2];
      const int64_t index = token % x.sizes[2];
      const int64_t position =
          launch.inputs[3]
              .host<int64_t>()[sequence * positions.strides[0] + index * positions.strides[1]];
      if (position < 0 || position >= table.sizes[0]) {
        fail("the position {} is outside the rotary table: the model takes at most {} positions",
             position, table.sizes[0]);
      }
      for (int64_t head = 0; head < x.sizes[1]; ++head) {
        const auto row_of = [&](Address address, const Ints& strides) {
          return address.host<float>() + sequence * strides[0] + head * strides[1] +
                 index * strides[2];
        };
        const float* const from = row_of(launch.inputs[0], x.strides);
        float* const to = row_of(launch.outputs[0], out.strides);
        HWY_DYNAMIC_DISPATCH(rotate_row)
        (from, launch.inputs[1].host<float>() + position * pairs,
         launch.inputs[2].host<float>() + position * pairs, pairs, is_interleaved, to);
        std::copy(from + 2 * pairs, from + width, to + 2 * pairs);
      }
    });
  }));
}

}  // namespace upslope::cpu
#endif
