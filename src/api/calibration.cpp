#include "api/calibration.h"

#include <algorithm>
#include <cmath>

#include "compiler/bodies.h"
#include "core/locks.h"
#include "core/threads.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// Counts a tensor's values in equal bins over a known range, in order to find its percentiles.
class Histogram {
 public:
  explicit Histogram(const ValueRange& range)
      : range_(range), width_((range.high - range.low) / kBins), counts_(kBins) {}

  void add(const Tensor& tensor) {
    const Tensor dense = contiguous(tensor);
    const std::span<const float> values(dense.data<float>(), dense.numel());
    total_ += dense.numel();
    if (values.size() <= kValuesPerTask) return count(values, counts_);
    Mutex mutex;
    parallel_for(ceil_div(dense.numel(), kValuesPerTask), [&](int64_t task, int) {
      const std::span<const float> rest = values.subspan(task * kValuesPerTask);
      std::vector<int64_t> counts(kBins);
      count(rest.first(std::min<size_t>(rest.size(), kValuesPerTask)), counts);
      const std::lock_guard lock(mutex);
      std::ranges::transform(counts_, counts, counts_.begin(), std::plus());
    });
  }

  // The range, less the bins at each end that together hold at most 100 - percentile percent.
  ValueRange without_outliers(double percentile) const {
    const auto bins_dropped = [&](auto bin) {
      int dropped = 0;
      for (double spare = static_cast<double>(total_) * (100 - percentile) / 100;
           dropped + 1 < kBins; ++dropped) {
        spare -= static_cast<double>(*bin++);
        if (spare < 0) break;
      }
      return dropped;
    };
    return {.low = range_.low + width_ * bins_dropped(counts_.begin()),
            .high = range_.high - width_ * bins_dropped(counts_.rbegin())};
  }

 private:
  static constexpr int kBins = 8192;
  // Enough that adding a task's own counts to the total is a small part of its work.
  static constexpr int64_t kValuesPerTask = 1 << 17;

  void count(std::span<const float> values, std::vector<int64_t>& counts) const {
    const auto low = static_cast<float>(range_.low);
    const auto bins_per_unit = static_cast<float>(width_ > 1e-30 ? 1 / width_ : 0);
    for (const float x : values) {
      const float bin = (x - low) * bins_per_unit;
      ++counts[bin > 0 ? static_cast<size_t>(std::min<float>(bin, kBins - 1)) : 0];
    }
  }

  ValueRange range_;
  double width_;
  std::vector<int64_t> counts_;
  int64_t total_ = 0;
};

void run_on_samples(const Calibration& calibration, const Executable& model,
                    std::string_view activity) {
  for_each_sample(calibration, model.graph(), activity, [&](const Tensors& inputs) {
    model.run(inputs);
    return true;
  });
}

// Widens the range to hold x. Returns false if x has a NaN or an infinity.
bool extend(ValueRange& range, const Tensor& x) {
  if (x.numel() == 0) return true;
  const double low = amin(x).item();
  const double high = amax(x).item();
  range = {.low = std::min(range.low, low), .high = std::max(range.high, high)};
  return std::isfinite(high - low);
}

}  // namespace

Executable runnable(Graph graph, const CustomOperators& custom) {
  bind_custom_operators(graph, custom);
  return {std::move(graph), cpu_device(), 0};
}

// One run over the samples finds each value's extremes. A second fills a histogram between them.
Ranges measure_ranges(const Calibration& calibration, const Graph& model, const FloatLayers& kept,
                      const CustomOperators& custom) {
  Ranges ranges;
  std::map<const Value*, Histogram> histograms;  // empty during the first run
  const Value* not_finite = nullptr;
  const auto observe = [&](const Value* value, const Tensor& x) {
    if (!histograms.empty()) {
      histograms.at(value).add(x);
    } else if (!extend(ranges[value], x) && not_finite == nullptr) {
      not_finite = value;
    }
  };
  Probes probes;
  const auto add_probes = [&](const Graph& graph) {
    Graph probed = graph;
    for (const ValueId id : values_to_calibrate(graph, kept)) {
      const Value* value = &graph.values[id];
      ranges[value] = {};
      probes.add(probed, id, [&observe, value](const Tensor& x) { observe(value, x); });
    }
    return probed;
  };
  const Executable probed = runnable(for_each_graph(model, add_probes), custom);
  for_each_sample(calibration, model, "measuring ranges", [&](const Tensors& inputs) {
    probed.run(inputs);
    if (not_finite != nullptr)
      fail("it makes the tensor '{}' NaN or infinite; check its preprocessing", not_finite->name);
    return true;
  });
  if (calibration.percentile == 100) return ranges;

  for (const auto& [value, range] : ranges) histograms.emplace(value, range);
  run_on_samples(calibration, probed, "finding outliers");
  for (auto& [value, range] : ranges)
    range = histograms.at(value).without_outliers(calibration.percentile);
  return ranges;
}

// A GEMM's correction is its mean rounding error, averaged over all the times that it ran.
BiasCorrections measure_bias_corrections(const Calibration& calibration, const Graph& model,
                                         const FloatLayers& kept, const CustomOperators& custom) {
  BiasCorrections corrections;
  std::map<const Value*, int64_t> counts;
  const auto observe = [&](const Value& output, const Tensor& error) {
    Tensor& mean = corrections.try_emplace(&output, 0.0).first->second;
    // The mean over an empty batch is NaN, and counts as zero.
    mean = mean + (where(isnan(error), 0, error) - mean) / ++counts[&output];
  };
  Probes probes;
  run_on_samples(calibration, runnable(probe_rounding_errors(model, kept, probes, observe), custom),
                 "correcting biases");
  return corrections;
}

}  // namespace upslope
