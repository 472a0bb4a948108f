#include "kernels/cpu/reduce/nms.h"

#include <algorithm>

#include "core/threads.h"
#include "kernels/cpu/reduce/rows.h"
#include "kernels/cpu/reduce/sort.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/reduce/nms.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/simd/vector-inl.h"

#ifndef UPSLOPE_NMS_ONCE
#define UPSLOPE_NMS_ONCE
namespace upslope::cpu {
namespace {

// One class of one image. A box is its lower corner, then its upper one.
struct NmsRow {
  const float* boxes;
  const float* scores;
  int64_t count;
  int64_t max_kept;
  float max_iou;
  float min_score;
};

// The kept boxes have a list for each of their four coordinates, and one for their areas.
constexpr int64_t kBoxLists = 5;
// Each has room for a whole number of vectors.
int64_t list_size(int64_t count) { return round_up(count, 16); }

// In int64: the order of the boxes, the scratch for sorting them, and the lists.
int64_t scratch_size(int64_t count) { return 3 * count + kBoxLists * list_size(count) / 2; }

}  // namespace
}  // namespace upslope::cpu
#endif

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

// Whether one of the `kept` boxes in `lists` overlaps `box` too much.
bool is_suppressed(const NmsRow& row, const float* box, const float* lists, int64_t kept) {
  const Vector<float> zero = splat(0.0F);
  for (int64_t first = 0; first < kept; first += kLanes<float>) {
    const auto list = [&](int which)
                          HWY_ATTR { return load(lists + which * list_size(row.count) + first); };
    const auto shared = [&](int axis) HWY_ATTR {
      const Vector<float> high = at_most(list(axis + 2), splat(box[axis + 2]));
      return at_least(hn::Sub(high, at_least(list(axis), splat(box[axis]))), zero);
    };
    const Vector<float> both = hn::Mul(shared(0), shared(1));
    const Vector<float> either = hn::Sub(hn::Add(list(4), splat(box[4])), both);
    const Vector<float> iou = hn::IfThenElseZero(hn::Gt(both, zero), hn::Div(both, either));
    const auto is_kept = hn::FirstN(Tag<float>(), std::min(kept - first, kLanes<float>));
    if (!hn::AllFalse(Tag<float>(), hn::And(is_kept, hn::Gt(iou, splat(row.max_iou))))) return true;
  }
  return false;
}

}  // namespace

// Returns how many boxes it has chosen.
int64_t choose_boxes(const NmsRow& row, int64_t* chosen, int64_t* scratch) {
  int64_t* const order = scratch;
  auto* const lists = reinterpret_cast<float*>(scratch + 3 * row.count);
  // NaN is sorted first, so it is counted here and passed over below.
  int64_t candidates = 0;
  for (int64_t i = 0; i < row.count; ++i) candidates += row.scores[i] <= row.min_score ? 0 : 1;
  int64_t sorted = 0;
  int64_t kept = 0;
  for (int64_t next = 0; next < candidates && kept < row.max_kept; ++next) {
    if (next == sorted) {  // most boxes are never reached, so only a growing prefix is sorted
      sorted = std::min(candidates, std::max(4 * sorted, 2 * row.max_kept));
      sort_rows({row.count, sorted, true}, DType::float32, row.scores, 1, order, order + row.count);
    }
    if (!(row.scores[order[next]] > row.min_score)) continue;
    float box[kBoxLists];
    std::copy_n(row.boxes + 4 * order[next], 4, box);
    box[4] = (box[2] - box[0]) * (box[3] - box[1]);
    if (is_suppressed(row, box, lists, kept)) continue;
    for (int64_t which = 0; which < kBoxLists; ++which) {
      float* const end = lists + which * list_size(row.count) + kept;
      if (kept % kLanes<float> == 0) store(splat(0.0F), end);
      *end = box[which];
    }
    chosen[kept++] = order[next];
  }
  return kept;
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(choose_boxes);

KernelPtr prepare_nms(const Operands& operands) {
  const int64_t classes = operands.outputs[0].sizes[1];
  const int64_t count = operands.outputs[0].sizes[2];
  const int64_t rows = operands.outputs[0].sizes[0] * classes;
  const int64_t buffers = std::min<int64_t>(rows, max_threads());
  const auto run = [=](const Launch& launch) {
    for_each_row(rows, count, [&](int64_t index, int slot) {
      const NmsRow row{.boxes = launch.inputs[0].host<float>() + index / classes * count * 4,
                       .scores = launch.inputs[1].host<float>() + index * count,
                       .count = count,
                       .max_kept = std::min(*launch.inputs[2].host<int64_t>(), count),
                       .max_iou = *launch.inputs[3].host<float>(),
                       .min_score = *launch.inputs[4].host<float>()};
      int64_t* const chosen = launch.outputs[0].host<int64_t>() + index * count;
      const int64_t buffer = buffers == rows ? index : slot;
      const int64_t kept = HWY_DYNAMIC_DISPATCH(choose_boxes)(
          row, chosen, launch.scratch.host<int64_t>() + buffer * scratch_size(count));
      std::fill(chosen + kept, chosen + count, -1);
    });
  };
  return kernel_of(run, buffers * scratch_size(count) * sizeof(int64_t));
}

}  // namespace upslope::cpu
#endif
