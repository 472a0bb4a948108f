#include "kernels/loop_nest.h"

namespace upslope {

LoopNest::LoopNest(std::span<const Layout> operands, const Ints& axes)
    : operand_count_(operands.size()) {
  for (const int64_t axis : axes) {
    LoopAxis inner{operands[0].sizes[axis], {}};
    if (inner.size == 1) continue;
    bool continues_outer = !axes_.empty();
    for (size_t i = 0; i < operands.size(); ++i) {
      inner.strides.push_back(operands[i].strides[axis]);
      continues_outer = continues_outer && axes_.back().strides[i] == inner.strides[i] * inner.size;
    }
    if (continues_outer) {
      inner.size *= axes_.back().size;
      axes_.pop_back();
    }
    axes_.push_back(std::move(inner));
  }
}

LoopAxis LoopNest::take(int64_t position) {
  if (axes_.empty()) return {1, Ints(operand_count_, 0)};
  LoopAxis axis = std::move(axes_[position]);
  axes_.erase(position);
  return axis;
}

void LoopNest::widen(int64_t width) {
  if (width == 1) return;
  axes_.back().size /= width;
  for (int64_t& stride : axes_.back().strides) stride *= width;
}

int64_t LoopNest::iterations() const {
  int64_t total = 1;
  for (const LoopAxis& axis : axes_) total *= axis.size;
  return total;
}

}  // namespace upslope
