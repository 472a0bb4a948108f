// Each pass sees its operand as [outer, axis, inner], and runs vectors along the inner axes. If
// those are too short, as along the width of a channels-first image, it transposes a block of rows,
// and runs vectors across them; but away from the ends, a pool's vectors can simply lie along the
// axis.
//
// The outermost filtered axis is the lead, and an index into the axes outside it is a plane. A task
// takes a band of the lead's outputs, or a few whole planes, through all the passes, so that what
// lies between them stays in the cache.
#include "kernels/cpu/conv/separable.h"

#include <algorithm>
#include <numeric>

#include "core/threads.h"
#include "kernels/cpu/conv/planar_loops.h"
#include "kernels/cpu/conv/run_loops.h"
#include "kernels/cpu/elementwise/elementwise.h"
#include "kernels/cpu/movement/staging.h"

namespace upslope::cpu {
namespace {

constexpr int64_t kMinInner = 4;
// A transposed block has this many rows, and by default this many positions. Two fit in the L1
// cache.
constexpr int64_t kBlockRows = 32;
constexpr int64_t kBlockPositions = 96;
// A block grows to hold two runs, unless they are longer than this.
constexpr int64_t kMaxBlockReach = 1024;
// A band grows to fill a transposed block only while it stays within this many elements.
constexpr int64_t kMaxBandElements = 16 * kTaskElements;

int64_t product_of(const Ints& sizes, int64_t begin, int64_t end) {
  return std::accumulate(sizes.begin() + begin, sizes.begin() + end, int64_t{1}, std::multiplies());
}

// Some consecutive runs, and the inputs that they span.
struct Piece {
  int64_t runs = 0;
  int64_t start = 0;
  int64_t length = 0;
};

// As many of the runs as span at most `capacity` inputs.
Piece first_piece(std::span<const Run> runs, int64_t step, int64_t capacity) {
  Piece piece;
  for (const auto [start, count] : runs) {
    if (count > 0) {
      const int64_t low = piece.length == 0 ? start : std::min(piece.start, start);
      const int64_t high = std::max(piece.start + piece.length, start + (count - 1) * step + 1);
      if (high - low > capacity) break;
      piece.start = low;
      piece.length = high - low;
    }
    ++piece.runs;
  }
  return piece;
}

class SeparableKernel final : public Kernel {
 public:
  // Both the filters' axes and `sizes` are in the order of memory.
  SeparableKernel(SeparableProblem problem, DType dtype, Ints sizes)
      : problem_(std::move(problem)),
        loop_(problem_.kind == Pooling::max ? run_loops(dtype).max : run_loops(dtype).sum),
        copy_(tile_copy(dtype, dtype)),
        subsample_(planar_loops(dtype).copy),
        item_(static_cast<int64_t>(item_size(dtype))),
        block_bytes_(kBlockRows * kBlockPositions * item_) {
    // The passes along inner axes cost the most, so they come where the data is smallest. That
    // makes the lead's pass either the first or the last.
    AxisFilters& filters = problem_.filters;
    std::ranges::sort(filters, {}, [](const AxisFilter& filter) {
      const bool grows = filter.outputs > filter.inputs;
      return std::pair(grows, grows ? -filter.axis : filter.axis);
    });
    lead_ = std::ranges::min_element(filters, {}, &AxisFilter::axis) - filters.begin();
    const int64_t lead_axis = filters[lead_].axis;
    const int64_t rank = std::ssize(sizes);
    planes_ = product_of(sizes, 0, lead_axis);
    input_row_ = output_row_ = product_of(sizes, lead_axis + 1, rank);
    int64_t widest_row = input_row_;
    for (const AxisFilter& filter : filters) {
      const int64_t inner = product_of(sizes, filter.axis + 1, rank);
      const int64_t outer = product_of(sizes, std::min(lead_axis + 1, filter.axis), filter.axis);
      // Transposing all the inputs does not pay if few are read.
      const bool transposes = inner < kMinInner && filter.reach() <= kMaxBlockReach &&
                              filter.inputs < 6 * filter.outputs * filter.max_count;
      const int64_t positions = std::max(kBlockPositions / inner, 2 * filter.reach());
      passes_.push_back({outer, inner, transposes ? positions : 0});
      block_bytes_ = std::max(block_bytes_, passes_.back().positions * inner * kBlockRows * item_);
      sizes[filter.axis] = filter.outputs;
      output_row_ = product_of(sizes, lead_axis + 1, rank);
      widest_row = std::max(widest_row, output_row_);
    }
    cut_tasks(widest_row);
  }

  size_t scratch_bytes() const override {
    return table_bytes(problem_.filters) + max_threads() * slot_bytes();
  }

  void run(const Launch& launch) const override {
    const SmallVector<RunTable, 3> tables = list_runs(problem_.filters, launch);
    if (picks_rows(tables[lead_])) return filter_picked_rows(launch, tables);
    const Address slots = launch.scratch + table_bytes(problem_.filters);
    const AxisFilter& lead = problem_.filters[lead_];
    const int64_t bands = ceil_div(lead.outputs, band_);
    parallel_for(ceil_div(planes_, task_planes_) * bands, [&](int64_t task, int slot) {
      const int64_t plane = task / bands * task_planes_;
      const int64_t end = std::min((task % bands + 1) * band_, lead.outputs);
      for (int64_t row = task % bands * band_; row < end;) {
        Piece piece{.runs = end - row, .length = lead.inputs};
        if (lead_ != 0 && buffer_rows_ < lead.inputs) {
          piece = first_piece({tables[lead_].runs + row, static_cast<size_t>(end - row)}, lead.step,
                              buffer_rows_);
        }
        filter_band(launch, tables, plane, row, piece, (slots + slot * slot_bytes()).host());
        row += piece.runs;
      }
    });
  }

 private:
  struct Pass {
    int64_t outer;  // within one row of the lead
    int64_t inner;
    int64_t positions;  // of a transposed block; 0 if it has none
  };

  void cut_tasks(int64_t widest_row) {
    const AxisFilter& lead = problem_.filters[lead_];
    buffer_rows_ = ceil_div(kTaskElements, widest_row);
    for (const Pass& pass : passes_) {
      const int64_t rows = std::min(kBlockRows / pass.outer, kMaxBandElements / widest_row);
      if (pass.positions > 0) buffer_rows_ = std::max(buffer_rows_, rows);
    }
    // If the lead comes last, neighbouring bands both compute the rows that they share.
    if (lead_ != 0) buffer_rows_ = std::max(buffer_rows_, 4 * lead.reach());
    const int64_t plane_rows = lead_ == 0 ? lead.outputs : lead.inputs;
    task_planes_ = std::clamp<int64_t>(buffer_rows_ / plane_rows, 1, planes_);
    buffer_rows_ = std::min(buffer_rows_, task_planes_ * plane_rows);
    band_ = buffer_rows_ >= plane_rows ? lead.outputs
            : lead_ == 0               ? buffer_rows_
                                       : (buffer_rows_ - lead.reach()) * lead.outputs / lead.inputs;
    if (passes_.size() > 1) {
      buffer_bytes_ = round_up(buffer_rows_ * widest_row * item_, kAlignment);
    } else if (passes_[0].positions > 0 && task_planes_ < kBlockRows) {
      task_planes_ = std::min(planes_, kBlockRows);
      band_ = ceil_div(kTaskElements, task_planes_ * widest_row);
    }
  }

  int64_t slot_bytes() const { return 2 * (buffer_bytes_ + block_bytes_); }

  // Over all of an axis, in that many rows of the lead.
  RunPass pass_of(size_t index, const RunTable& table, const std::byte* input, std::byte* output,
                  int64_t rows) const {
    const AxisFilter& filter = problem_.filters[index];
    const int64_t inner = passes_[index].inner;
    return {.input = input,
            .output = output,
            .origin = 0,
            .outer = rows * passes_[index].outer,
            .inner = inner,
            .length = inner,
            .input_stride = filter.inputs * inner,
            .output_stride = filter.outputs * inner,
            .runs = {table.runs, static_cast<size_t>(filter.outputs)},
            .step = filter.step,
            .weights = table.weights,
            .weight_stride = filter.max_count,
            .empty = problem_.empty};
  }

  // If the lead only picks rows, the other pass can read those where they are.
  bool picks_rows(const RunTable& lead) const {
    const AxisFilter& filter = problem_.filters[lead_];
    return passes_.size() == 2 && passes_[1 - lead_].inner >= kPanelWidth &&
           filter.max_count == 1 && lead.weights == nullptr &&
           std::all_of(lead.runs, lead.runs + filter.outputs,
                       [](Run run) { return run.count == 1; });
  }

  void filter_picked_rows(const Launch& launch, std::span<const RunTable> tables) const {
    const AxisFilter& lead = problem_.filters[lead_];
    const int64_t rows = planes_ * lead.outputs;
    const int64_t per_task = ceil_div(kTaskElements, output_row_);
    parallel_for(ceil_div(rows, per_task), [&](int64_t task, int) {
      for (int64_t row = task * per_task; row < std::min(rows, (task + 1) * per_task); ++row) {
        const int64_t picked =
            row / lead.outputs * lead.inputs + tables[lead_].runs[row % lead.outputs].start;
        loop_(pass_of(1 - lead_, tables[1 - lead_],
                      launch.inputs[problem_.input].host() + picked * input_row_ * item_,
                      launch.outputs[0].host() + row * output_row_ * item_, 1));
      }
    });
  }

  void filter_band(const Launch& launch, std::span<const RunTable> tables, int64_t plane,
                   int64_t row, const Piece& piece, std::byte* scratch) const {
    const AxisFilter& lead = problem_.filters[lead_];
    const int64_t planes = std::min(task_planes_, planes_ - plane);
    const std::byte* input = launch.inputs[problem_.input].host() +
                             (plane * lead.inputs + piece.start) * input_row_ * item_;
    std::byte* const output =
        launch.outputs[0].host() + (plane * lead.outputs + row) * output_row_ * item_;
    int64_t rows = piece.length;
    for (size_t i = 0; i < passes_.size(); ++i) {
      const bool is_last = i + 1 == passes_.size();
      RunPass pass = pass_of(i, tables[i], input,
                             is_last ? output : scratch + i % 2 * buffer_bytes_, planes * rows);
      if (i == lead_) {
        pass = with_runs(pass, row, piece.runs);
        pass.origin = piece.start;
        pass.outer = planes;
        if (!is_last) pass.output_stride = piece.runs * pass.inner;
        rows = piece.runs;
      }
      run_pass(pass, i, scratch + 2 * buffer_bytes_);
      input = pass.output;
    }
  }

  RunPass with_runs(RunPass pass, int64_t first, int64_t count) const {
    pass.runs = pass.runs.subspan(first, count);
    if (pass.weights != nullptr) pass.weights += first * pass.weight_stride * item_;
    return pass;
  }

  // Nearest resizing of the innermost axis by a whole factor is a plain copy. False for any other.
  bool repeat_each(const RunPass& pass) const {
    const int64_t outputs = std::ssize(pass.runs);
    if (pass.inner != 1 || pass.weights != nullptr || outputs != pass.output_stride ||
        pass.origin != 0 || pass.input_stride == 0 || outputs <= pass.input_stride ||
        outputs % pass.input_stride != 0) {
      return false;
    }
    const int64_t times = outputs / pass.input_stride;
    for (int64_t input = 0; input < pass.input_stride; ++input) {
      for (const Run run : pass.runs.subspan(input * times, times)) {
        if (run.start != input || run.count != 1) return false;
      }
    }
    copy_({const_cast<std::byte*>(pass.input), 1, 0}, {pass.output, times, 1},
          pass.outer * pass.input_stride, times);
    return true;
  }

  void run_pass(const RunPass& pass, size_t index, std::byte* blocks) const {
    if (repeat_each(pass)) return;
    const AxisFilter& filter = problem_.filters[index];
    const int64_t positions = passes_[index].positions;
    const auto run_part = [&](int64_t begin, int64_t end) {
      RunPass part = with_runs(pass, begin, end - begin);
      part.output += begin * pass.inner * item_;
      if (begin == end) return;
      const bool transposes =
          positions > 0 && pass.outer >= kMinInner && (end - begin) * filter.max_count > 8;
      transposes ? run_transposed(part, positions, blocks) : loop_(part);
    };
    int64_t begin = 0;
    int64_t end = std::ssize(pass.runs);
    // With a stride, the outputs in between are computed too, and then dropped.
    const bool slides = filter.stride == 1
                            ? pass.inner < kPanelWidth
                            : filter.stride > 1 && filter.stride <= 4 && pass.inner == 1 &&
                                  (filter.max_count <= 8 || pass.outer < kPanelWidth);
    while (slides && begin < end && pass.runs[begin].count < filter.max_count) ++begin;
    while (slides && begin < end && pass.runs[end - 1].count < filter.max_count) --end;
    if (!slides || (end - begin) * pass.inner < 8) return run_part(0, std::ssize(pass.runs));
    run_part(0, begin);
    slide(pass, begin, end, filter.stride, blocks);
    run_part(end, std::ssize(pass.runs));
  }

  void slide(const RunPass& whole, int64_t begin, int64_t end, int64_t stride,
             std::byte* buffer) const {
    const int64_t capacity = kBlockRows * kBlockPositions;
    const int64_t most = stride == 1 ? end - begin : capacity / stride;
    for (int64_t first = begin; first < end; first += most) {
      const int64_t count = std::min(most, end - first);
      std::byte* const output = whole.output + first * whole.inner * item_;
      RunPass pass = with_runs(whole, first, 1);
      pass.length = ((count - 1) * stride + 1) * whole.inner;
      pass.output = stride == 1 ? output : buffer;
      if (stride == 1) return loop_(pass);
      pass.output_stride = pass.length;
      for (int64_t top = 0; top < whole.outer; top += pass.outer) {
        pass.outer = std::min(capacity / pass.length, whole.outer - top);
        pass.input = whole.input + top * whole.input_stride * item_;
        loop_(pass);
        subsample_({buffer, pass.length, stride},
                   {output + top * whole.output_stride * item_, whole.output_stride, 1}, pass.outer,
                   count);
      }
    }
  }

  void run_transposed(const RunPass& whole, int64_t positions, std::byte* blocks) const {
    const int64_t inner = whole.inner;
    for (int64_t done = 0; done < std::ssize(whole.runs);) {
      const auto most = std::min<size_t>(positions, whole.runs.size() - done);
      const Piece piece = first_piece(whole.runs.subspan(done, most), whole.step, positions);
      RunPass pass = with_runs(whole, done, piece.runs);
      pass.input = blocks;
      pass.output = blocks + block_bytes_;
      pass.origin = piece.start;
      pass.outer = 1;
      for (int64_t top = 0; top < whole.outer; top += kBlockRows) {
        const int64_t rows = std::min(kBlockRows, whole.outer - top);
        const int64_t from = top * whole.input_stride + (piece.start - whole.origin) * inner;
        const int64_t to = top * whole.output_stride + done * inner;
        pass.inner = pass.length = inner * rows;
        if (piece.length > 0) {
          copy_({const_cast<std::byte*>(whole.input) + from * item_, 1, whole.input_stride},
                {blocks, rows, 1}, piece.length * inner, rows);
        }
        loop_(pass);
        copy_({pass.output, 1, rows}, {whole.output + to * item_, whole.output_stride, 1}, rows,
              piece.runs * inner);
      }
      done += piece.runs;
    }
  }

  SeparableProblem problem_;  // its filters are in the order of the passes
  void (*loop_)(const RunPass&);
  TileCopy copy_;
  TileCopy subsample_;
  int64_t item_;
  SmallVector<Pass, 3> passes_;
  size_t lead_;
  int64_t planes_;
  int64_t input_row_;  // elements from one position of the lead to the next
  int64_t output_row_;
  int64_t task_planes_ = 1;
  int64_t band_ = 1;         // outputs of the lead in a task
  int64_t buffer_rows_ = 1;  // positions of the lead between two passes
  int64_t buffer_bytes_ = 0;
  int64_t block_bytes_;
};

}  // namespace

Ints separable_order(const Layout& input) {
  return input.rank() > 2 && is_channels_last(input) ? channels_last_order(input.rank())
                                                     : axis_order(input);
}

KernelPtr prepare_separable(SeparableProblem problem, const Operands& operands) {
  const Layout& input = operands.inputs[problem.input];
  const DType compute = exact_float_type(input.dtype);
  const Ints order = separable_order(input);
  Staging staging;
  staging.make_dense(problem.input, input, compute, order);
  staging.make_output_dense(0, operands.outputs[0], compute, order);
  for (AxisFilter& filter : problem.filters) {
    filter.axis = std::ranges::find(order, filter.axis) - order.begin();
  }
  return staging.around(std::make_unique<SeparableKernel>(std::move(problem), compute,
                                                          permuted_layout(input, order).sizes));
}

}  // namespace upslope::cpu
