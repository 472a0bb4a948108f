#include "kernels/cpu/reduce/softmax.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "kernels/cpu/reduce/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reduce/softmax.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/reduce/fold-inl.h"
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {

// Each phase takes all the rows, so that one row's latency is hidden by the next row's work.
void softmax_rows(const float* x, int64_t rows, int64_t length, float* out) {
  constexpr int64_t kRun = 64 * kLanes<float>;  // a longer running sum would lose accuracy
  float tops[kSoftmaxRowsTogether];
  double totals[kSoftmaxRowsTogether] = {};
  for (int64_t row = 0; row < rows; ++row) {
    tops[row] = fold_row<QuickMax<float>>(x + row * length, length);
  }
  for (int64_t row = 0; row < rows; ++row) {
    const Floats top = splat(tops[row]);
    for (int64_t start = row * length; start < (row + 1) * length; start += kRun) {
      Floats sum = splat(0.0F);
      const int64_t count = std::min(kRun, (row + 1) * length - start);
      for_each_vector<float>(count, [&](int64_t i, int64_t lanes) HWY_ATTR {
        __builtin_prefetch(x + rows * length + start + i);
        const Floats term =
            hn::IfThenElseZero(hn::FirstN(Tag<float>(), lanes),
                               exp(hn::Sub(load_first(x + start + i, lanes, tops[row]), top)));
        store_first(term, out + start + i, lanes);
        sum = hn::Add(sum, term);
      });
      totals[row] += Sum<float>::across(sum);
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    const float* scores = x + row * length;
    // Infinite scores give NaN at just their own places, as in the body.
    if (tops[row] == kHighest<float> &&
        std::none_of(scores, scores + length, [](float score) { return std::isnan(score); })) {
      continue;
    }
    const Floats scale = splat(1 / static_cast<float>(totals[row]));
    float* terms = out + row * length;
    for_each_vector<float>(length, [&](int64_t i, int64_t lanes) HWY_ATTR {
      store_first(hn::Mul(load_first(terms + i, lanes), scale), terms + i, lanes);
    });
  }
}

// As softmax_gradient() in autograd does for any row.
void softmax_gradient_rows(const float* y, const float* g, int64_t rows, int64_t length,
                           float* out) {
  float totals[kSoftmaxRowsTogether];
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t start = row * length;
    Floats sum = splat(0.0F);
    for_each_vector<float>(length, [&](int64_t i, int64_t lanes) HWY_ATTR {
      sum = hn::MulAdd(load_first(g + start + i, lanes), load_first(y + start + i, lanes), sum);
    });
    totals[row] = Sum<float>::across(sum);
  }
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t start = row * length;
    const Floats total = splat(totals[row]);
    const auto centred = [&](int64_t i, int64_t lanes)
                             HWY_ATTR { return hn::Sub(load_first(g + start + i, lanes), total); };
    Floats sum = splat(0.0F);
    for_each_vector<float>(length, [&](int64_t i, int64_t lanes) HWY_ATTR {
      sum = hn::MulAdd(centred(i, lanes), load_first(y + start + i, lanes), sum);
    });
    const Floats residual = splat(Sum<float>::across(sum));
    for_each_vector<float>(length, [&](int64_t i, int64_t lanes) HWY_ATTR {
      __builtin_prefetch(y + rows * length + start + i);
      __builtin_prefetch(g + rows * length + start + i);
      store_first(hn::Mul(hn::Sub(centred(i, lanes), residual), load_first(y + start + i, lanes)),
                  out + start + i, lanes);
    });
    if (std::isnan(totals[row]) && std::all_of(g + start, g + start + length, std::logical_not())) {
      std::fill_n(out + start, length, 0);
    }
  }
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(softmax_rows);
HWY_EXPORT(softmax_gradient_rows);

namespace {

// `run` takes the launch, the offset of some rows, their number and their length.
template <typename Run>
KernelPtr over_rows(const Operands& operands, Run run) {
  if (!std::ranges::all_of(operands.inputs, suits_softmax_kernels)) return nullptr;
  const int64_t length = operands.inputs[0].sizes.back();
  const int64_t rows = operands.inputs[0].count() / length;
  const int64_t together = std::clamp<int64_t>(2048 / length, 1, kSoftmaxRowsTogether);
  return kernel_of([=](const Launch& launch) {
    for_each_row(ceil_div(rows, together), together * length, [&](int64_t block, int) {
      const int64_t first = block * together;
      run(launch, first * length, std::min(together, rows - first), length);
    });
  });
}

}  // namespace

bool suits_softmax_kernels(const Layout& x) {
  return x.dtype == DType::float32 && x.rank() > 0 && x.is_contiguous() && x.sizes.back() >= 12;
}

KernelPtr prepare_softmax(const Operands& operands) {
  return over_rows(operands, [](const Launch& launch, int64_t start, int64_t rows, int64_t length) {
    HWY_DYNAMIC_DISPATCH(softmax_rows)(launch.inputs[0].host<float>() + start, rows, length,
                                       launch.outputs[0].host<float>() + start);
  });
}

KernelPtr prepare_softmax_gradient(const Operands& operands) {
  return over_rows(operands, [](const Launch& launch, int64_t start, int64_t rows, int64_t length) {
    HWY_DYNAMIC_DISPATCH(softmax_gradient_rows)(launch.inputs[0].host<float>() + start,
                                                launch.inputs[1].host<float>() + start, rows,
                                                length, launch.outputs[0].host<float>() + start);
  });
}

}  // namespace upslope::cpu
#endif
