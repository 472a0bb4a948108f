#pragma once

#include <span>

#include "core/layout.h"

namespace upslope {

// One loop over several operands.
struct LoopAxis {
  int64_t size = 1;
  Ints strides;  // one for each operand
};

// Nested loops, the outermost first.
class LoopNest {
 public:
  // Loops over `axes` of operands that have equal sizes there. Axes of size 1 are dropped, and
  // neighbours that every operand steps through evenly become one loop.
  LoopNest(std::span<const Layout> operands, const Ints& axes);

  const SmallVector<LoopAxis, 4>& axes() const { return axes_; }
  // Takes a loop out of the nest. If there is none left, the result runs once.
  LoopAxis take(int64_t position);
  LoopAxis take_innermost() { return take(static_cast<int64_t>(axes_.size()) - 1); }

  LoopAxis innermost() const {
    return axes_.empty() ? LoopAxis{1, Ints(operand_count_, 0)} : axes_.back();
  }
  // Makes the innermost loop take `width` of its iterations at a time. `width` must divide its
  // size.
  void widen(int64_t width);

  int64_t iterations() const;
  // Adds each operand's offset at that iteration, in elements, to `offsets`.
  void add_offsets(int64_t iteration, int64_t* offsets) const {
    for (size_t position = axes_.size(); position-- > 0;) {
      const LoopAxis& axis = axes_[position];
      const int64_t index = position == 0 ? iteration : iteration % axis.size;
      if (position != 0) iteration /= axis.size;
      for (size_t i = 0; i < operand_count_; ++i) offsets[i] += index * axis.strides[i];
    }
  }

 private:
  size_t operand_count_;
  SmallVector<LoopAxis, 4> axes_;
};

}  // namespace upslope
