#include "kernels/cpu/conv/chain.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/threads.h"
#include "kernels/cpu/gemm/blocks.h"

namespace upslope::cpu {
namespace {

// Where a thread starts, it computes again the lines that its neighbour's windows share with its
// own. They may be at most one in this many.
constexpr int64_t kMinLinesForEachRepeat = 6;

struct Lines {
  int64_t first = 0;
  int64_t end = 0;
};

// The input lines that some output lines of one image read.
Lines lines_under(const LineWindow& window, Lines lines) {
  if (lines.first >= lines.end) return {};
  const auto [image, top] = std::div(lines.first, window.output.height);
  const auto clamped = [&](int64_t line) {
    return image * window.input.height +
           std::clamp<int64_t>(line - window.pad, 0, window.input.height);
  };
  return {clamped(top * window.stride),
          clamped((top + lines.end - lines.first - 1) * window.stride + window.reach)};
}

// For each layer but the last, the room that its results need if the last computes `band` lines.
Ints buffer_bytes(std::span<const Kernel* const> kernels, int64_t band) {
  Ints bytes(kernels.size() - 1, 0);
  for (size_t i = bytes.size(); i-- > 0;) {
    const LineWindow& window = *kernels[i + 1]->line_window();
    band = std::min((band - 1) * window.stride + window.reach, window.input.height);
    bytes[i] = round_up(band * window.input.line_bytes, kAlignment);
  }
  return bytes;
}

// The most lines of the last layer whose buffers leave room in the L2 cache; 0 if even one has
// none.
int64_t band_for(std::span<const Kernel* const> kernels) {
  int64_t room = l2_cache_bytes() * 3 / 4;
  for (const Kernel* kernel : kernels) room -= kernel->line_window()->weight_bytes;
  const auto fits = [&](int64_t band) {
    const Ints bytes = buffer_bytes(kernels, band);
    return std::reduce(bytes.begin(), bytes.end()) <= room;
  };
  int64_t band = 0;
  while (band < kernels.back()->line_window()->output.height && fits(band + 1)) ++band;
  return band;
}

class ChainKernel final : public Kernel {
 public:
  explicit ChainKernel(std::vector<ChainLayer> layers) : layers_(std::move(layers)) {
    std::vector<const Kernel*> kernels;
    for (const ChainLayer& layer : layers_) {
      kernels.push_back(layer.kernel.get());
      scratch_offsets_.push_back(
          scratch_offsets_.back() +
          round_up(static_cast<int64_t>(layer.kernel->scratch_bytes()), kAlignment));
    }
    band_ = band_for(kernels);
    buffer_offsets_.push_back(round_up(std::ssize(layers_) * int64_t{sizeof(Lines)}, kAlignment));
    for (const int64_t bytes : buffer_bytes(kernels, band_))
      buffer_offsets_.push_back(buffer_offsets_.back() + bytes);
  }

  // The layers' own, and then for each thread: the lines that its buffers hold, and those buffers.
  size_t scratch_bytes() const override { return slot_offset(max_threads()); }

  void run(const Launch& launch) const override {
    for (int slot = 0; slot < max_threads(); ++slot)
      std::fill_n((launch.scratch + slot_offset(slot)).host<Lines>(), layers_.size(), Lines{});
    layers_[0].kernel->start_lines(
        {launch.inputs.first(layers_[0].inputs), {}, launch.scratch, launch.stream});
    const ImageLines& output = window_of(layers_.size() - 1).output;
    int64_t bands = ceil_div(output.height, band_);
    if (output.images == 1) bands = std::min(round_up(bands, thread_count()), output.height);
    parallel_for(output.images * bands, [&](int64_t task, int slot) {
      const auto [image, band] = std::div(task, bands);
      const int64_t top = image * output.height;
      run_band(launch,
               {top + even_start(output.height, bands, band),
                top + even_start(output.height, bands, band + 1)},
               slot);
    });
  }

 private:
  const LineWindow& window_of(size_t layer) const { return *layers_[layer].kernel->line_window(); }
  int64_t slot_offset(int slot) const {
    return scratch_offsets_.back() + slot * buffer_offsets_.back();
  }

  // A buffer slides down its image, and keeps the lines that the next band needs too. A layer is
  // given the address at which the whole image would start.
  void run_band(const Launch& launch, Lines band, int slot) const {
    const Address scratch = launch.scratch + slot_offset(slot);
    Lines* const held = scratch.host<Lines>();
    const size_t last = layers_.size() - 1;
    SmallVector<Lines, 8> missing(layers_.size(), band);
    for (size_t i = last; i-- > 0;) {
      const Lines needed = lines_under(window_of(i + 1), missing[i + 1]);
      const int64_t kept =
          needed.first < held[i].first
              ? 0
              : std::max<int64_t>(std::min(held[i].end, needed.end) - needed.first, 0);
      const int64_t line_bytes = window_of(i).output.line_bytes;
      std::byte* const buffer = scratch.host() + buffer_offsets_[i];
      if (kept > 0)
        std::memmove(buffer, buffer + (needed.first - held[i].first) * line_bytes,
                     kept * line_bytes);
      held[i] = needed;
      missing[i] = {needed.first + kept, needed.end};
    }
    const Address* given = launch.inputs.data();
    Address image = *given;
    for (size_t i = 0; i <= last; given += layers_[i++].inputs) {
      Addresses inputs(given, given + layers_[i].inputs);
      inputs[0] = image;
      image = i == last
                  ? launch.outputs[0]
                  : scratch + (buffer_offsets_[i] - held[i].first * window_of(i).output.line_bytes);
      if (missing[i].first >= missing[i].end) continue;
      layers_[i].kernel->run_lines(
          {inputs, {&image, 1}, launch.scratch + scratch_offsets_[i], launch.stream},
          missing[i].first, missing[i].end, slot);
    }
  }

  std::vector<ChainLayer> layers_;
  Ints scratch_offsets_{0};
  Ints buffer_offsets_;
  int64_t band_;
};

}  // namespace

bool suits_chain(std::span<const Kernel* const> kernels) {
  if (!std::ranges::all_of(kernels, [](const Kernel* kernel) { return kernel->line_window(); }))
    return false;
  const int64_t threads = thread_count();
  int64_t shared = 0;  // lines of a layer's result that two threads both need
  for (size_t i = kernels.size() - 1; i > 0; --i) {
    const LineWindow& window = *kernels[i]->line_window();
    const ImageLines& image = window.input;
    const int64_t lines = image.images * image.height / threads;
    shared = shared * window.stride + std::max<int64_t>(window.reach - window.stride, 0);
    if (!window.reads_in_place || image != kernels[i - 1]->line_window()->output ||
        lines * image.line_bytes < l2_cache_bytes() / 2 ||
        (threads > 1 && lines < kMinLinesForEachRepeat * shared)) {
      return false;
    }
  }
  const ImageLines& output = kernels.back()->line_window()->output;
  return output.images * output.height >= 4 * threads && band_for(kernels) > 0;
}

KernelPtr prepare_chain(std::vector<ChainLayer> layers) {
  return std::make_unique<ChainKernel>(std::move(layers));
}

}  // namespace upslope::cpu
