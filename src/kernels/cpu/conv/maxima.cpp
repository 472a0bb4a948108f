// Finds where each window has its maximum, which is all that max pooling's gradient depends on.
#include <algorithm>

#include "core/dtype.h"
#include "core/threads.h"
#include "kernels/cpu/conv/run_loops.h"
#include "kernels/cpu/conv/window_gradients.h"
#include "kernels/cpu/elementwise/elementwise.h"
#include "kernels/cpu/movement/staging.h"

namespace upslope::cpu {
namespace {

template <typename T>
using Place = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

// The input as images of [depth, height, width, inner]. The channels are either the inner axis, or
// images of their own.
class Images {
 public:
  Images(AxisFilters windows, const Layout& input, const Ints& order)
      : windows_(std::move(windows)), inner_(order.back() == 1 ? input.sizes[1] : 1) {
    for (size_t i = 0; i < windows_.size(); ++i) {
      const AxisFilter& window = windows_[windows_.size() - 1 - i];
      strides_[2 - i] = pixels_;
      steps_[2 - i] = pixels_ * window.step;
      outputs_[2 - i] = window.outputs;
      pixels_ *= window.inputs;
    }
    count_ = input.count() / size();
  }

  int64_t pixels() const { return pixels_; }
  int64_t inner() const { return inner_; }
  int64_t size() const { return pixels_ * inner_; }
  int64_t line_size() const { return outputs_[2] * inner_; }
  size_t scratch_bytes() const { return table_bytes(windows_) + max_threads() * slot_bytes(); }

  // Calls visit(image, line, index, places) for each line of each image's output, where `index` is
  // that of the line's first element. Windows overlap only within an image, so no image is split.
  template <typename T, typename Visit>
  void for_each_line(const Launch& launch, const Visit& visit) const {
    static constexpr Run kOnly{0, 1};
    SmallVector<RunTable, 3> tables = list_runs(windows_, launch);
    while (tables.size() < 3) tables.insert(0, {&kOnly, nullptr});
    const auto find = run_loops(sizeof(T) == 4 ? DType::float32 : DType::float64).find_maxima;
    const int64_t lines = outputs_[0] * outputs_[1];
    const int64_t per_task = ceil_div(kTaskElements, size());
    parallel_for(ceil_div(count_, per_task), [&](int64_t task, int slot) {
      const Address places = launch.scratch + table_bytes(windows_) + slot * slot_bytes();
      const int64_t end = std::min(count_, (task + 1) * per_task);
      for (int64_t image = task * per_task; image < end; ++image) {
        for (int64_t line = 0; line < lines; ++line) {
          find({.image = launch.inputs[0].host() + image * size() * sizeof(T),
                .inner = inner_,
                .depth = tables[0].runs[line / outputs_[1]],
                .height = tables[1].runs[line % outputs_[1]],
                .widths = {tables[2].runs, static_cast<size_t>(outputs_[2])},
                .steps = steps_,
                .strides = strides_},
               places.host());
          visit(image, line, (image * lines + line) * line_size(), places.host<Place<T>>());
        }
      }
    });
  }

 private:
  int64_t slot_bytes() const { return round_up(line_size() * 8, kAlignment); }

  AxisFilters windows_;
  int64_t inner_;
  int64_t pixels_ = 1;
  int64_t count_;
  std::array<int64_t, 3> outputs_{1, 1, 1};
  std::array<int64_t, 3> steps_{};
  std::array<int64_t, 3> strides_{};
};

template <typename T>
void spread_gradient(const Images& images, const Launch& launch) {
  const int64_t inner = images.inner();
  images.for_each_line<T>(launch,
                          [&](int64_t image, int64_t line, int64_t index, const Place<T>* places) {
                            T* const totals = launch.outputs[0].host<T>() + image * images.size();
                            const T* const gradient = launch.inputs[2].host<T>() + index;
                            if (line == 0) std::fill_n(totals, images.size(), 0);
                            for (int64_t first = 0; first < images.line_size(); first += inner) {
                              for (int64_t i = 0; i < inner && places[first] >= 0; ++i) {
                                totals[places[first + i] * inner + i] += gradient[first + i];
                              }
                            }
                          });
}

template <typename T>
void write_places(const Images& images, const Launch& launch) {
  images.for_each_line<T>(launch, [&](int64_t, int64_t, int64_t index, const Place<T>* places) {
    std::copy_n(places, images.line_size(), launch.outputs[0].host<int64_t>() + index);
  });
}

// A place is as wide as an element, so a huge image takes float64.
DType search_type(const Layout& input, const Images& images) {
  return images.pixels() > INT32_MAX ? DType::float64 : compute_type(input.dtype);
}

}  // namespace

// The vectors run along the channels, which is worth a transposition if there are enough of them.
Ints maxima_order(const Layout& input) {
  return input.sizes[1] >= 8 || is_channels_last(input) ? channels_last_order(input.rank())
                                                        : axis_range(0, input.rank());
}

KernelPtr prepare_max_gradient(AxisFilters windows, const Operands& operands) {
  const Layout& input = operands.inputs[0];
  const Ints order = maxima_order(input);
  const Images images(std::move(windows), input, order);
  const DType dtype = search_type(input, images);
  Staging staging;
  staging.make_dense(0, input, dtype, order);
  staging.make_dense(2, operands.inputs[2], dtype, order);
  staging.make_output_dense(0, operands.outputs[0], dtype, order);
  const auto spread = dtype == DType::float32 ? spread_gradient<float> : spread_gradient<double>;
  return staging.around(
      kernel_of([=](const Launch& launch) { spread(images, launch); }, images.scratch_bytes()));
}

KernelPtr prepare_max_places(AxisFilters windows, const Operands& operands) {
  const Layout& input = operands.inputs[0];
  const Ints order = maxima_order(input);
  const Images images(std::move(windows), input, order);
  const DType dtype = search_type(input, images);
  Staging staging;
  staging.make_dense(0, input, dtype, order);
  staging.make_output_dense(0, operands.outputs[0], DType::int64, order);
  const auto write = dtype == DType::float32 ? write_places<float> : write_places<double>;
  return staging.around(
      kernel_of([=](const Launch& launch) { write(images, launch); }, images.scratch_bytes()));
}

}  // namespace upslope::cpu
