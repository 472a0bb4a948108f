#include "ops/layers/pixel_shuffle.h"

#include "core/error.h"
#include "ops/movement/movement.h"
#include "ops/movement/rearrange.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

void check_factor(std::string_view op, const Tensor& x, int64_t factor) {
  constexpr int64_t kMaxFactor = 1 << 30;  // so that its square cannot overflow
  if (x.rank() < 3) fail("{}: needs [..., channels, height, width], not {}", op, x.shape());
  if (factor < 1 || factor > kMaxFactor) fail("{}: the factor {} is out of range", op, factor);
}

bool has_remainder(Dim size, int64_t divisor) {
  return surely_differ(floor_div(size, divisor) * divisor, size);
}

// Runs `move` with the leading axes as one batch.
Tensor moved_copy(const Tensor& x, int64_t factor, decltype(&depth_to_space) move) {
  const Shape shape = x.shape();
  const Tensor moved = move(x.rank() == 3 ? unsqueeze(x, 0) : flatten(x, 0, -4), factor, false);
  const Tensor result = split_axis(moved, 0, {shape.begin(), shape.end() - 3});
  return result.impl().storage == x.impl().storage ? clone(result) : result;
}

}  // namespace

Tensor pixel_shuffle(const Tensor& x, int64_t factor) {
  check_factor("pixel_shuffle", x, factor);
  if (has_remainder(x.dim(-3), factor * factor)) {
    fail("pixel_shuffle: the channels of {} are not a multiple of {}, the factor squared",
         x.shape(), factor * factor);
  }
  return moved_copy(x, factor, depth_to_space);
}

Tensor pixel_unshuffle(const Tensor& x, int64_t factor) {
  check_factor("pixel_unshuffle", x, factor);
  if (has_remainder(x.dim(-2), factor) || has_remainder(x.dim(-1), factor))
    fail("pixel_unshuffle: the last two sizes of {} are not multiples of {}", x.shape(), factor);
  return moved_copy(x, factor, space_to_depth);
}

// The copy is channels-last, as convolutions want it.
Tensor depth_to_space(const Tensor& x, int64_t block, bool is_channel_inner) {
  const Tensor pixels = movedim(x, 1, -1);
  const Tensor blocks = is_channel_inner
                            ? split_axis(pixels, 3, {block, block, -1})
                            : movedim(split_axis(pixels, 3, {-1, block, block}), 3, -1);
  return movedim(reshape(permute(blocks, {0, 1, 3, 2, 4, 5}),
                         {x.dim(0), x.dim(2) * block, x.dim(3) * block, blocks.dim(-1)}),
                 -1, 1);
}

Tensor space_to_depth(const Tensor& x, int64_t block, bool is_channel_inner) {
  const Tensor blocks = split_axis(split_axis(x, 3, {-1, block}), 2, {-1, block});
  // A concatenation keeps the input's order in memory, where a reshape must fix one.
  constexpr int64_t kMaxJoinedBlock = 4;
  if (is_channel_inner && block <= kMaxJoinedBlock) {
    std::vector<Tensor> parts;
    for (const Tensor& row : unbind(blocks, 3)) {
      for (const Tensor& part : unbind(row, 4)) parts.push_back(part);
    }
    return cat(parts, 1);
  }
  return movedim(
      flatten(permute(blocks, is_channel_inner ? Ints{0, 2, 4, 3, 5, 1} : Ints{0, 2, 4, 1, 3, 5}),
              3),
      -1, 1);
}

}  // namespace upslope
