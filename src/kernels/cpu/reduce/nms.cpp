#include "kernels/cpu/reduce/nms.h"

#include <algorithm>
#include <array>
#include <bit>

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

// One class of one image.
struct NmsRow {
  BoxFormat format;
  const float* boxes;
  const float* scores;
  int64_t count;
  int64_t max_kept;
  float max_iou;
  float min_score;
};

// Its lower corner, its upper corner, and its area.
using Box = std::array<float, 5>;

[[gnu::always_inline]] inline Box read_box(const float* given, BoxFormat format) {
  Box box;
  for (int axis = 0; axis < 2; ++axis) {
    const float first = given[axis];
    const float second = given[axis + 2];
    const bool is_centered = format == BoxFormat::center_and_size;
    const bool is_swapped = format == BoxFormat::opposite_corners && second < first;
    box[axis] = is_centered ? first - second / 2 : (is_swapped ? second : first);
    box[axis + 2] = is_centered ? first + second / 2 : (is_swapped ? first : second);
  }
  box[4] = (box[2] - box[0]) * (box[3] - box[1]);
  return box;
}

// The scratch for one row. Each list has room for all the boxes, in whole vectors.
struct NmsLists {
  static int64_t length_for(int64_t count) { return round_up(count, 16); }
  static int64_t bytes_for(int64_t count) {
    return length_for(count) *
           static_cast<int64_t>(4 * sizeof(int64_t) + sizeof(float) + sizeof(Box));
  }

  NmsLists(Address scratch, int64_t count)
      : length(length_for(count)),
        order(scratch.host<int64_t>()),
        sort_scratch(order + length),
        candidates(sort_scratch + 2 * length),
        scores(reinterpret_cast<float*>(candidates + length)),
        kept(scores + length) {}

  int64_t length;
  int64_t* order;  // of the candidates
  int64_t* sort_scratch;
  int64_t* candidates;  // the boxes that score above the threshold
  float* scores;        // theirs
  float* kept;          // a list for each number of a Box
};

}  // namespace
}  // namespace upslope::cpu
#endif

HWY_BEFORE_NAMESPACE();
namespace upslope::cpu::HWY_NAMESPACE {
namespace {

// Returns how many it has found.
int64_t list_candidates(const NmsRow& row, const NmsLists& lists) {
  int64_t found = 0;
  for (int64_t first = 0; first < row.count; first += 64) {
    uint64_t hits = 0;
    for_each_vector<float>(
        std::min<int64_t>(row.count - first, 64), [&](int64_t i, int64_t count) HWY_ATTR {
          const Vector<float> scores = load_first(row.scores + first + i, count, row.min_score);
          uint8_t bits[8] = {};
          hn::StoreMaskBits(Tag<float>(), hn::Gt(scores, splat(row.min_score)), bits);
          hits |= std::bit_cast<uint64_t>(bits) << i;
        });
    for (; hits != 0; hits &= hits - 1, ++found) {
      lists.candidates[found] = first + std::countr_zero(hits);
      lists.scores[found] = row.scores[lists.candidates[found]];
    }
  }
  return found;
}

// Whether one of the `kept` boxes overlaps this one too much.
bool is_suppressed(const Box& box, const NmsLists& lists, int64_t kept, float max_iou) {
  const Vector<float> zero = splat(0.0F);
  for (int64_t first = 0; first < kept; first += kLanes<float>) {
    const auto list = [&](int which)
                          HWY_ATTR { return load(lists.kept + which * lists.length + first); };
    const auto shared = [&](int axis) HWY_ATTR {
      const Vector<float> high = at_most(list(axis + 2), splat(box[axis + 2]));
      return at_least(hn::Sub(high, at_least(list(axis), splat(box[axis]))), zero);
    };
    const Vector<float> both = hn::Mul(shared(0), shared(1));
    const Vector<float> either = hn::Sub(hn::Add(list(4), splat(box[4])), both);
    const Vector<float> iou = hn::IfThenElseZero(hn::Gt(both, zero), hn::Div(both, either));
    if (!hn::AllFalse(Tag<float>(), hn::Gt(iou, splat(max_iou)))) return true;
  }
  return false;
}

}  // namespace

// Returns how many boxes it has chosen.
int64_t choose_boxes(NmsRow row, NmsLists lists, int64_t* chosen) {
  const int64_t candidates = list_candidates(row, lists);
  int64_t sorted = 0;
  int64_t kept = 0;
  for (int64_t next = 0; next < candidates && kept < row.max_kept; ++next) {
    if (next == sorted) {  // most boxes are never reached, so only a growing prefix is sorted
      sorted = std::min(candidates, std::max(4 * sorted, row.max_kept + row.max_kept / 2));
      sort_rows({DType::float32, candidates, sorted, true}, lists.scores, 1, lists.order,
                lists.sort_scratch);
    }
    const int64_t position = lists.candidates[lists.order[next]];
    const Box box = read_box(row.boxes + 4 * position, row.format);
    if (is_suppressed(box, lists, kept, row.max_iou)) continue;
    // The box also fills the rest of its vector, so that every lane holds a kept box.
    const int64_t lane = kept % kLanes<float>;
    for (int64_t which = 0; which < std::ssize(box); ++which) {
      float* const last = lists.kept + which * lists.length + kept - lane;
      store(hn::IfThenElse(hn::FirstN(Tag<float>(), lane), load(last), splat(box[which])), last);
    }
    chosen[kept++] = position;
  }
  return kept;
}

}  // namespace upslope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace upslope::cpu {
HWY_EXPORT(choose_boxes);

KernelPtr prepare_nms(const Operands& operands, BoxFormat format) {
  const int64_t classes = operands.inputs[1].sizes[1];
  const int64_t count = operands.inputs[1].sizes[2];
  const int64_t room = operands.outputs[0].sizes[2];
  const int64_t rows = operands.outputs[0].count() / room;
  const int64_t buffers = std::min<int64_t>(rows, max_threads());
  const auto run = [=](const Launch& launch) {
    for_each_row(rows, count, [&](int64_t index, int slot) {
      const NmsRow row{.format = format,
                       .boxes = launch.inputs[0].host<float>() + index / classes * count * 4,
                       .scores = launch.inputs[1].host<float>() + index * count,
                       .count = count,
                       .max_kept = std::min(*launch.inputs[2].host<int64_t>(), room),
                       .max_iou = *launch.inputs[3].host<float>(),
                       .min_score = *launch.inputs[4].host<float>()};
      const int64_t buffer = buffers == rows ? index : slot;
      const NmsLists lists(launch.scratch + buffer * NmsLists::bytes_for(count), count);
      int64_t* const chosen = launch.outputs[0].host<int64_t>() + index * room;
      std::fill(chosen + HWY_DYNAMIC_DISPATCH(choose_boxes)(row, lists, chosen), chosen + room, -1);
    });
  };
  return kernel_of(run, buffers * NmsLists::bytes_for(count));
}

}  // namespace upslope::cpu
#endif
