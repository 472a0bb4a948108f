#include "kernels/cpu/movement/indexing.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/dtype.h"
#include "core/error.h"
#include "core/threads.h"
#include "kernels/cpu/elementwise/elementwise.h"

namespace upslope::cpu {
namespace {

Layout axes_between(const Layout& layout, int64_t first, int64_t end) {
  return permuted_layout(layout, axis_range(first, end));
}

// Pairs each slice of the "picks" (a gather's output, or a scatter's values) with the slice of the
// source that the indices select.
class Picks {
 public:
  Picks(const Layout& source, std::span<const Layout> indices, const Layout& picks)
      : item_(static_cast<int64_t>(item_size(source.dtype))),
        indexed_(axes_between(source, 0, std::ssize(indices))),
        source_slice_(axes_between(source, std::ssize(indices), source.rank())),
        pick_slice_(axes_between(picks, picks.rank() - source_slice_.rank(), picks.rank())),
        loops_(loops_over(indices, axes_between(picks, 0, picks.rank() - source_slice_.rank()))) {}

  const Layout& source_slice() const { return source_slice_; }
  const Layout& pick_slice() const { return pick_slice_; }
  int64_t count() const { return loops_.iterations(); }
  bool slices_are_one_run() const {
    const Ints order = axis_order(pick_slice_);
    return permuted_layout(source_slice_, order).is_contiguous() &&
           permuted_layout(pick_slice_, order).is_contiguous();
  }

  // Calls visit(bytes into the source, bytes into the picks).
  template <typename Visit>
  void for_each(std::span<const Address> indices, int64_t first, int64_t end,
                const Visit& visit) const {
    Ints offsets(indices.size() + 1);
    for (int64_t pick = first; pick < end; ++pick) {
      std::ranges::fill(offsets, 0);
      loops_.add_offsets(pick, offsets.data());
      int64_t source_offset = 0;
      for (size_t axis = 0; axis < indices.size(); ++axis) {
        const int64_t index = indices[axis].host<int64_t>()[offsets[axis]];
        const int64_t size = indexed_.sizes[axis];
        if (index < -size || index >= size) {
          fail("index {} is out of range for an axis of size {}", index, size);
        }
        source_offset += (index < 0 ? index + size : index) * indexed_.strides[axis];
      }
      visit(source_offset * item_, offsets.back() * item_);
    }
  }

 private:
  static LoopNest loops_over(std::span<const Layout> indices, const Layout& picks) {
    Layouts operands;
    for (const Layout& index : indices) operands.push_back(broadcast_layout(index, picks.sizes));
    operands.push_back(picks);
    return {operands, axis_range(0, picks.rank())};
  }

  int64_t item_;
  Layout indexed_;
  Layout source_slice_;
  Layout pick_slice_;
  LoopNest loops_;
};

class GatherKernel final : public Kernel {
 public:
  explicit GatherKernel(const Operands& operands)
      : picks_(operands.inputs[0], std::span(operands.inputs).subspan(1), operands.outputs[0]),
        copy_(make_copy(picks_.source_slice(), picks_.pick_slice())) {}

  void run(const Launch& launch) const override {
    const bool is_one_run = picks_.slices_are_one_run();
    const size_t bytes = picks_.pick_slice().bytes();
    const int64_t per_task = ceil_div(kTaskElements, picks_.pick_slice().count() + 8);
    parallel_for(ceil_div(picks_.count(), per_task), [&](int64_t task, int) {
      const int64_t end = std::min(picks_.count(), (task + 1) * per_task);
      picks_.for_each(launch.inputs.subspan(1), task * per_task, end,
                      [&](int64_t source, int64_t pick) {
                        const Address from = launch.inputs[0] + source;
                        const Address to = launch.outputs[0] + pick;
                        if (is_one_run) {
                          std::memcpy(to.host(), from.host(), bytes);
                        } else {
                          copy_.run({&from, 1}, to);
                        }
                      });
    });
  }

 private:
  Picks picks_;
  ElementwiseKernel copy_;
};

class ScatterKernel final : public Kernel {
 public:
  ScatterKernel(const Operands& operands, const ProgramPtr& combine)
      : picks_(operands.outputs[0], std::span(operands.inputs).subspan(2), operands.inputs[1]),
        copy_source_(make_copy(operands.inputs[0], operands.outputs[0])),
        overwrites_(combine->is_identity() && picks_.slices_are_one_run()),
        write_(combine, compute_type(operands.outputs[0].dtype),
               Layouts{picks_.pick_slice(), picks_.source_slice()}, picks_.source_slice()) {}

  // One pick after another, since several may name the same place.
  void run(const Launch& launch) const override {
    copy_source_.run(launch.inputs.first(1), launch.outputs[0]);
    picks_.for_each(launch.inputs.subspan(2), 0, picks_.count(), [&](int64_t target, int64_t pick) {
      const Address operands[] = {launch.inputs[1] + pick, launch.outputs[0] + target};
      if (overwrites_) {
        std::memcpy(operands[1].host(), operands[0].host(), picks_.pick_slice().bytes());
      } else {
        write_.run(operands, operands[1]);
      }
    });
  }

 private:
  Picks picks_;
  ElementwiseKernel copy_source_;
  bool overwrites_;
  ElementwiseKernel write_;
};

}  // namespace

KernelPtr prepare_gather(const Operands& operands) {
  return std::make_unique<GatherKernel>(operands);
}

KernelPtr prepare_scatter(const Operands& operands, const ProgramPtr& combine) {
  return std::make_unique<ScatterKernel>(operands, combine);
}

KernelPtr prepare_integers(std::vector<int64_t> values) {
  return kernel_of([values = std::move(values)](const Launch& launch) {
    std::ranges::copy(values, launch.outputs[0].host<int64_t>());
  });
}

KernelPtr prepare_iota(int64_t count) {
  return kernel_of([count](const Launch& launch) {
    auto* out = launch.outputs[0].host<int64_t>();
    std::iota(out, out + count, int64_t{0});
  });
}

}  // namespace upslope::cpu
