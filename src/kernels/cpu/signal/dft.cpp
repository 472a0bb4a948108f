// Copies a group of signals into the interleaved form that Fft works on, transforms them, and
// copies the part that is wanted to the output.
#include "kernels/cpu/signal/dft.h"

#include <algorithm>
#include <vector>

#include "kernels/cpu/reduce/rows.h"
#include "kernels/cpu/signal/fft.h"
#include "kernels/loop_nest.h"

namespace upslope::cpu {
namespace {

// A group of this many signals fills the widest vector.
constexpr int64_t kMaxWidth = 16;
// Longer signals are transformed one by one, since a group of them would not fit in the L2 cache.
constexpr int64_t kMaxGroupedLength = 2048;
// A model with an open length caches many plans. So a larger table is filled again on each run.
constexpr int64_t kMaxKeptTableSize = 1 << 18;

// The last two axes of an operand.
struct Signal {
  explicit Signal(const Layout& layout)
      : samples(layout.sizes[layout.rank() - 2]),
        stride(layout.strides[layout.rank() - 2]),
        is_complex(layout.sizes.back() == 2),
        imaginary_offset(layout.strides.back()) {}

  int64_t samples;
  int64_t stride;
  bool is_complex;
  int64_t imaginary_offset;
};

// Calls visit(signal, sample) for a few samples of each signal in turn, so that both the operand
// and the interleaved form are walked a cache line at a time.
template <typename Visit>
void for_each_sample(int64_t width, int64_t samples, const Visit& visit) {
  const int64_t block = width == 1 ? samples : 16;
  for (int64_t first = 0; first < samples; first += block) {
    const int64_t end = std::min(first + block, samples);
    for (int64_t signal = 0; signal < width; ++signal) {
      for (int64_t sample = first; sample < end; ++sample) visit(signal, sample);
    }
  }
}

template <typename T>
class DftKernel final : public Kernel {
 public:
  DftKernel(const DftProblem& problem, const Layout& input, const Operands& operands)
      : problem_(problem),
        fft_(problem.length),
        signals_(Layouts{input, operands.outputs[0]}, axis_range(0, input.rank() - 2)),
        input_(input),
        output_(operands.outputs[0]),
        width_(fft_.padded_length() > kMaxGroupedLength
                   ? 1
                   : std::min(signals_.iterations(), kMaxWidth)),
        groups_(ceil_div(signals_.iterations(), width_)),
        // The padding keeps the four planes out of one another's cache sets.
        plane_size_(round_up(fft_.padded_length() * width_, kMaxWidth) + 5 * kMaxWidth) {
    if (operands.inputs.size() > 1) window_stride_ = operands.inputs[1].strides[0];
    input_.samples =
        std::min(input_.samples, is_mirrored() ? problem.length / 2 + 1 : problem.length);
    if (fft_.table_size() > kMaxKeptTableSize) return;
    kept_table_.resize(fft_.table_size());
    std::vector<T> buffers(4 * plane_size_);
    fft_.fill_table(kept_table_.data(), buffer(buffers.data(), 0), buffer(buffers.data(), 1));
  }

  size_t scratch_bytes() const override {
    return (buffers_size() + (kept_table_.empty() ? fft_.table_size() : 0)) * sizeof(T);
  }

  void run(const Launch& launch) const override {
    T* const scratch = launch.scratch.host<T>();
    if (kept_table_.empty())
      fft_.fill_table(scratch + buffers_size(), buffer(scratch, 0), buffer(scratch, 1));
    const T* const table = kept_table_.empty() ? scratch + buffers_size() : kept_table_.data();
    for_each_row(groups_, 4 * plane_size_, [&](int64_t group, int slot) {
      const int64_t width = std::min(width_, signals_.iterations() - group * width_);
      const T* inputs[kMaxWidth];
      T* outputs[kMaxWidth];
      for (int64_t signal = 0; signal < width; ++signal) {
        int64_t offsets[2] = {};
        signals_.add_offsets(group * width_ + signal, offsets);
        inputs[signal] = launch.inputs[0].host<T>() + offsets[0];
        outputs[signal] = launch.outputs[0].host<T>() + offsets[1];
      }
      const Planes<T> planes = buffer(scratch, 2 * slot);
      const Planes<T> spare = buffer(scratch, 2 * slot + 1);
      load(inputs, window_stride_ ? launch.inputs[1].host<T>() : nullptr, width, planes);
      store(swapped_if_inverse(fft_.run(table, swapped_if_inverse(planes), spare, width)), width,
            outputs);
    });
  }

 private:
  // The scratch holds two buffers for each thread, and then the table unless that is kept.
  int64_t buffers_size() const {
    return std::min<int64_t>(groups_, max_threads()) * 4 * plane_size_;
  }
  Planes<T> buffer(T* scratch, int64_t index) const {
    return {scratch + 2 * index * plane_size_, scratch + (2 * index + 1) * plane_size_};
  }

  // Whether the input is the first half of a real signal's spectrum.
  bool is_mirrored() const { return problem_.is_inverse && problem_.is_one_sided; }

  // Swapping the two parts before and after a forward transform makes it the inverse.
  Planes<T> swapped_if_inverse(Planes<T> planes) const {
    return problem_.is_inverse ? Planes<T>{planes.imaginary, planes.real} : planes;
  }

  void load(const T* const* inputs, const T* window, int64_t width, Planes<T> planes) const {
    const int64_t stride = input_.stride;
    const auto load_part = [&](T* plane, int64_t offset, int64_t samples) {
      for_each_sample(width, samples, [&](int64_t signal, int64_t sample) {
        plane[sample * width + signal] = inputs[signal][sample * stride + offset];
      });
      std::fill(plane + samples * width, plane + problem_.length * width, 0);
      if (window == nullptr && !is_mirrored()) return;
      for (int64_t sample = 0; sample < samples; ++sample) {
        T weight = window != nullptr ? window[sample * *window_stride_] : 1;
        // A bin and its mirror image add equal amounts to the real part, which alone is kept.
        if (is_mirrored() && sample != 0 && 2 * sample != problem_.length) weight *= 2;
        for (int64_t signal = 0; signal < width; ++signal) plane[sample * width + signal] *= weight;
      }
    };
    load_part(planes.real, 0, input_.samples);
    load_part(planes.imaginary, input_.imaginary_offset, input_.is_complex ? input_.samples : 0);
  }

  void store(Planes<T> planes, int64_t width, T* const* outputs) const {
    const T scale = problem_.is_inverse ? 1 / static_cast<T>(problem_.length) : 1;
    const Signal output = output_;
    for_each_sample(width, output.samples, [&](int64_t signal, int64_t sample) {
      T* const to = outputs[signal] + sample * output.stride;
      to[0] = planes.real[sample * width + signal] * scale;
      if (output.is_complex)
        to[output.imaginary_offset] = planes.imaginary[sample * width + signal] * scale;
    });
  }

  DftProblem problem_;
  Fft<T> fft_;
  std::vector<T> kept_table_;
  LoopNest signals_;
  Signal input_;  // only the samples that are read
  Signal output_;
  std::optional<int64_t> window_stride_;
  int64_t width_;
  int64_t groups_;
  int64_t plane_size_;
};

}  // namespace

KernelPtr prepare_dft(const DftProblem& problem, const Operands& operands) {
  // The one bin of an empty signal's one-sided spectrum is an empty sum.
  if (problem.length == 0) {
    return kernel_of([bytes = operands.outputs[0].bytes()](const Launch& launch) {
      std::fill_n(launch.outputs[0].host(), bytes, std::byte{0});
    });
  }
  Layout input = operands.inputs[0];
  if (problem.step) {
    // The frames are a view, in which they may overlap.
    const int64_t axis = input.rank() - 2;
    const int64_t frames = operands.outputs[0].sizes[axis];
    input.sizes[axis] = problem.length;
    input.sizes.insert(axis, frames);
    input.strides.insert(axis, frames > 1 ? *problem.step * input.strides[axis] : 0);
  }
  if (input.dtype == DType::float32)
    return std::make_unique<DftKernel<float>>(problem, input, operands);
  return std::make_unique<DftKernel<double>>(problem, input, operands);
}

}  // namespace upslope::cpu
