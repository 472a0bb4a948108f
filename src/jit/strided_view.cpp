#include "jit/strided_view.h"

#include <algorithm>
#include <numeric>

#include "ops/movement/views.h"

namespace upslope::jit {
namespace {

ViewStep reshape_step(const Ints& sizes) { return {&kReshapeOp, {{"shape", to_shape(sizes)}}}; }
ViewStep permute_step(const Ints& order) { return {&kPermuteOp, {{"order", to_shape(order)}}}; }

ViewStep slice_step(const Ints& starts, const Ints& sizes, const Ints& steps) {
  return {&kSliceOp,
          {{"starts", to_shape(starts)}, {"shape", to_shape(sizes)}, {"steps", to_shape(steps)}}};
}

}  // namespace

// The memory is reshaped so that each axis of the view, from the outermost in, walks along an axis
// of its own. One slice then picks the view's elements.
std::optional<std::vector<ViewStep>> steps_to_view(const Layout& whole, const Layout& view,
                                                   int64_t offset) {
  const Ints whole_order = axis_order(whole);
  if (whole.dtype != view.dtype || !permuted_layout(whole, whole_order).is_contiguous())
    return std::nullopt;
  if (view.count() == 0) {
    return {{reshape_step({whole.count()}), slice_step({0}, {0}, {1}), reshape_step(view.sizes)}};
  }
  if (offset < 0 || offset >= whole.count()) return std::nullopt;

  const Ints order = axis_order(view);
  Ints levels;
  Ints starts;
  Ints lengths;
  Ints steps;
  int64_t block = whole.count();  // the elements that one index of the levels so far spans
  for (const int64_t axis : order) {
    const int64_t stride = view.sizes[axis] > 1 ? view.strides[axis] : 0;
    const int64_t inner = std::gcd(block, stride);
    levels.push_back(block / inner);
    starts.push_back(offset % block / inner);
    lengths.push_back(stride != 0 ? view.sizes[axis] : 1);
    steps.push_back(stride != 0 ? stride / inner : 1);
    const int64_t last = starts.back() + (lengths.back() - 1) * steps.back();
    if (last < 0 || last >= levels.back()) return std::nullopt;
    block = inner;
  }
  Ints inverse = order;
  for (int64_t place = 0; place < view.rank(); ++place) inverse[order[place]] = place;
  const ViewStep without_last_level = reshape_step(lengths);
  levels.push_back(block);
  starts.push_back(offset % block);
  lengths.push_back(1);
  steps.push_back(1);
  return {{permute_step(whole_order),
           reshape_step(levels),
           slice_step(starts, lengths, steps),
           without_last_level,
           permute_step(inverse),
           {&kExpandOp, {{"shape", to_shape(view.sizes)}}}}};
}

}  // namespace upslope::jit
