#include "kernels/cpu/conv/depthwise.h"

#include <algorithm>

#include "core/threads.h"
#include "kernels/cpu/conv/images.h"
#include "kernels/cpu/gemm/blocks.h"
#include "kernels/cpu/gemm/row_source.h"
#include "kernels/loop_nest.h"

namespace upslope::cpu {
namespace {

constexpr int64_t kOutputsPerTask = 8 * 1024;
constexpr int64_t kPatchColumns = 144;
constexpr int64_t kPatchLines = 14;
constexpr int64_t kPointerBytes = sizeof(void*);

// Turns a table of [tap][length] into one for a whole run.
void widen_table(const std::byte** table, int64_t taps, int64_t length, const std::byte* padding) {
  for (int64_t i = taps * kRunLength; i-- > 0;) {
    table[i] = i % kRunLength < length ? table[i / kRunLength * length + i % kRunLength] : padding;
  }
}

// The part of the output that one task computes. It goes down each column of runs, over few enough
// channels that the lines which one run shares with the next stay in the L1 cache.
struct Patch {
  int64_t top;  // lines
  int64_t bottom;
  int64_t first_run;  // of a line
  int64_t end_run;
  int64_t column;
  int64_t columns;
};

// How much of the window neighbouring outputs load together.
enum class Sharing : uint8_t {
  none,  // there is no loop for the window, and a run may go on into the next line
  across,
  down_too,  // one table of pixels serves several lines of runs
};

Sharing sharing_for(const Window& window, GroupSize group, const Layout& output) {
  if (depthwise_loops(group).find_filter(window.size.back(), window.strides.back()) == nullptr ||
      window.dilations.back() != 1 || 2 * output.sizes.back() < kRunLength) {
    return Sharing::none;
  }
  const bool overlaps =
      window.size.size() == 2 && window.dilations[0] == 1 && window.strides[0] <= window.size[0];
  return overlaps ? Sharing::down_too : Sharing::across;
}

// The window whose taps are the pixels of one table.
Window window_of_table(Window window, Sharing sharing) {
  if (sharing == Sharing::none) return window;
  window.size.back() += (kRunLength - 1) * window.strides.back();
  window.strides.back() *= kRunLength;
  if (sharing == Sharing::down_too) window.size[0] += (kPatchLines - 1) * window.strides[0];
  return window;
}

class DepthwiseKernel final : public Kernel {
 public:
  DepthwiseKernel(const Window& window, GroupSize group, const Layout& input, const Layout& output,
                  Epilogue epilogue)
      : epilogue_(std::move(epilogue)),
        sharing_(sharing_for(window, group, output)),
        table_window_(window_of_table(window, sharing_)),
        has_gaps_(!is_channels_last(output)),
        channels_(output.sizes[1]),
        pixel_stride_(output.strides.back()),
        width_(sharing_ != Sharing::none || has_gaps_ ? output.sizes.back()
                                                      : output.count() / channels_),
        height_(output.sizes[2]),
        lines_(output.count() / channels_ / width_),
        runs_(ceil_div(width_, kRunLength)),
        line_starts_({&output, 1}, line_axes(output.rank())),
        source_(input, sizes_of_tables(output.sizes), table_window_, 1, 0),
        table_bytes_(round_up(
            tap_count(table_window_) * (sharing_ == Sharing::none ? kRunLength : 1) * kPointerBytes,
            kAlignment)) {
    const DepthwiseLoops& loops = depthwise_loops(group);
    const int64_t side = window.size.back();
    const int64_t taps = tap_count(window);
    const size_t axis = sharing_ == Sharing::down_too ? 0 : window.size.size() - 1;
    filter_ = sharing_ == Sharing::none ? loops.find_filter(1, 1)
                                        : loops.find_filter(side, window.strides.back());
    run_ = {.lines = sharing_ == Sharing::none ? taps : taps / side,
            .group = group,
            .panel_stride = taps * group.inputs * kPanelWidth * int64_t{sizeof(float)},
            .next_run_bytes =
                table_window_.strides[axis] * input.strides[axis + 2] * int64_t{sizeof(float)},
            .line_pixels = width_};
    if (sharing_ != Sharing::down_too || has_gaps_) return;
    line_window_ = line_window_of(window, input, output, taps * group.inputs * channels_);
    if (group.outputs == 1 && channels_ % loops.lanes == 0 && window.size[0] == side &&
        window.strides == Ints{1, 1}) {
      pair_filter_ = loops.find_pair_filter(side);
    }
  }

  size_t scratch_bytes() const override { return max_threads() * table_bytes_; }

  // Threads get lines of their own if there are enough, as in the GEMMs before and after.
  void run(const Launch& launch) const override {
    const EpilogueOperands operands = epilogue_.bind(launch);
    const int64_t threads = lines_ * width_ * channels_ > kOutputsPerTask ? thread_count() : 1;
    const bool has_many_lines = lines_ >= threads * kPatchLines / 2;
    const int64_t columns = patch_columns(has_many_lines ? 1 : threads);
    const int64_t deep = ceil_div(channels_, columns);
    const int64_t task_runs = ceil_div(kOutputsPerTask, kRunLength * std::min(columns, channels_));
    const int64_t height =
        std::max(sharing_ == Sharing::down_too ? kPatchLines : 1, task_runs / runs_);
    const int64_t down = round_up(ceil_div(lines_, height), has_many_lines ? threads : 1);
    const int64_t across = ceil_div(runs_, ceil_div(task_runs, ceil_div(lines_, down)));
    parallel_for(down * across * deep, [&](int64_t task, int slot) {
      const auto [place, block] = std::div(task, deep);
      const auto [y, x] = std::div(place, across);
      run_patch(launch, operands,
                {.top = even_start(lines_, down, y),
                 .bottom = even_start(lines_, down, y + 1),
                 .first_run = even_start(runs_, across, x),
                 .end_run = even_start(runs_, across, x + 1),
                 .column = block * columns,
                 .columns = std::min(columns, channels_ - block * columns)},
                slot);
    });
  }

  const LineWindow* line_window() const override { return line_window_ ? &*line_window_ : nullptr; }

  void run_lines(const Launch& launch, int64_t first, int64_t end, int slot) const override {
    const EpilogueOperands operands = epilogue_.bind(launch);
    const int64_t columns = patch_columns(1);
    for (int64_t column = 0; column < channels_; column += columns) {
      run_patch(launch, operands,
                {first, end, 0, runs_, column, std::min(columns, channels_ - column)}, slot);
    }
  }

 private:
  static Ints line_axes(int64_t rank) {
    Ints axes = axis_range(0, rank - 1);
    axes.erase(1);
    return axes;
  }

  Ints sizes_of_tables(Ints sizes) const {
    if (sharing_ != Sharing::none) sizes.back() = runs_;
    return sizes;
  }

  // Cuts the channels into about a multiple of `parts`.
  int64_t patch_columns(int64_t parts) const {
    if (sharing_ != Sharing::down_too) return channels_;
    return round_up(ceil_div(channels_, round_up(ceil_div(channels_, kPatchColumns), parts)),
                    kPanelWidth);
  }

  // Fills the table for a run, and returns how many lines from there down it serves.
  int64_t find_pixels(const std::byte* image, int64_t line, int64_t bottom, int64_t index,
                      const DepthwiseRun& run, const std::byte** table) const {
    if (sharing_ == Sharing::none) {
      source_.find_rows(image, nullptr, 0, line * width_ + index * kRunLength, run.length, table);
      if (run.length < kRunLength) widen_table(table, run.lines, run.length, source_.padding());
      return 1;
    }
    if (sharing_ == Sharing::across) {
      source_.find_taps(image, line * runs_ + index, table);
      return 1;
    }
    const int64_t count = std::min({kPatchLines, bottom - line, height_ - line % height_});
    source_.find_taps(image, line * runs_ + index, table,
                      (count - 1) * table_window_.strides[0] + run.lines);
    return count;
  }

  void run_patch(const Launch& launch, const EpilogueOperands& operands, const Patch& patch,
                 int slot) const {
    const auto [top, bottom, first_run, end_run, column, columns] = patch;
    const std::byte* const image =
        launch.inputs[0].host() + column / run_.group.outputs * run_.group.inputs * sizeof(float);
    const auto** table = (launch.scratch + slot * table_bytes_).host<const std::byte*>();
    const int64_t table_step = table_window_.strides[0] * table_window_.size.back();
    DepthwiseRun run = run_;
    run.weights = launch.inputs[1].host() + column / kPanelWidth * run.panel_stride;
    BlockWriter writer(epilogue_, operands, 0, column, columns);
    for (int64_t index = first_run; index < end_run; ++index) {
      const int64_t x = index * kRunLength;
      run.length = std::min<int64_t>(kRunLength, width_ - x);
      for (int64_t line = top; line < bottom;) {
        const int64_t count = find_pixels(image, line, bottom, index, run, table);
        for (int64_t done = 0; done < count;) {
          TileOutput to = writer.tile_output((line + done) * width_ + x, 0, columns);
          if (has_gaps_) {
            int64_t offset = x * pixel_stride_ + column;
            line_starts_.add_offsets(line + done, &offset);
            to.out = launch.outputs[0].host() + offset * int64_t{sizeof(float)};
            to.out_stride = pixel_stride_ * int64_t{sizeof(float)};
          }
          const bool is_pair = pair_filter_ != nullptr && done + 1 < count;
          run.pixels = table + done * table_step;
          (is_pair ? pair_filter_ : filter_)(run, to);
          done += is_pair ? 2 : 1;
        }
        line += count;
      }
    }
    // Whole lines of the image are consecutive rows of the output.
    const int64_t length = std::min(end_run * kRunLength, width_) - first_run * kRunLength;
    const int64_t together = length == width_ ? bottom - top : 1;
    for (int64_t line = top; line < bottom; line += together)
      writer.finish(line * width_ + first_run * kRunLength, length * together);
  }

  Epilogue epilogue_;
  Sharing sharing_;
  Window table_window_;
  bool has_gaps_;
  int64_t channels_;
  int64_t pixel_stride_;
  int64_t width_;
  int64_t height_;
  int64_t lines_;
  int64_t runs_;  // in a line
  LoopNest line_starts_;
  WindowRows source_;
  int64_t table_bytes_;
  DepthwiseLoop filter_;
  DepthwiseLoop pair_filter_ = nullptr;
  DepthwiseRun run_;
  std::optional<LineWindow> line_window_;
};

}  // namespace

bool fits_in_lanes(GroupSize group) {
  return group.inputs > 0 && group.inputs <= group.outputs &&
         depthwise_loops({}).lanes % group.outputs == 0;
}

KernelPtr prepare_depthwise(const Window& window, GroupSize group, const Layout& input,
                            const Layout& output, const Epilogue& epilogue) {
  return std::make_unique<DepthwiseKernel>(window, group, input, output, epilogue);
}

}  // namespace upslope::cpu
