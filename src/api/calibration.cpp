#include "api/calibration.h"

#include <algorithm>
#include <cmath>

#include "core/progress.h"
#include "core/text.h"
#include "core/threads.h"
#include "io/image.h"
#include "io/npy.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

Feed read_feed(const Path& file, const Graph& graph, const ImageOptions& options) {
  std::vector<TensorInfo> inputs;
  inputs.reserve(graph.inputs.size());
  for (const ValueId id : graph.inputs)
    inputs.push_back(
        {graph.values[id].name, graph.values[id].type.dtype, graph.values[id].type.shape});
  if (to_lower(file.extension().string()) == ".npz") return read_npz(file);
  if (!has_image_name(file)) return {{"", read_npy(file)}};
  const Tensor photo = read_image(file);
  return about_file(file, [&] { return Feed{{"", ImageInput(inputs, options).batch_of(photo)}}; });
}

// With its batch axis, and in the input's type.
Tensor fitted(const Feed& feed, const Value& input, bool is_sole) {
  const auto found = is_sole && feed.size() == 1 ? feed.begin() : feed.find(input.name);
  if (found == feed.end())
    fail("it has no array for the input '{}'; give .npz files or dicts with one for each input",
         input.name);
  const auto& [dtype, shape] = input.type;
  Tensor x =
      found->second.rank() + 1 == input.type.rank() ? unsqueeze(found->second, 0) : found->second;
  Shape wanted = shape;
  if (x.rank() > 0 && !wanted.empty()) wanted[0] = x.dim(0);
  if (!may_be_equal(x.shape(), wanted) || x.numel() == 0)
    fail("its shape is {}, but the input '{}' takes {}", found->second.shape(), input.name, shape);
  if (is_floating(x.dtype()) != is_floating(dtype))
    fail("it is {}, but the input '{}' takes {}", x.dtype(), input.name, dtype);
  x = cast(x, dtype);
  if (all(isfinite(x)).item() == 0)
    fail("it has a NaN or an infinity for the input '{}'; remove that sample", input.name);
  return x;
}

// A stack of samples is cut into batches. One that is too short for a fixed batch is repeated.
bool visit_batches(const Feed& feed, const Graph& graph, FunctionRef<bool(const Tensors&)> visit) {
  constexpr int64_t kOpenBatch = 8;
  Tensors whole;
  for (const ValueId id : graph.inputs)
    whole.push_back(fitted(feed, graph.values[id], graph.inputs.size() == 1));
  const auto batch_of = [&](ValueId id) {
    return graph.values[id].type.rank() == 0 ? Dim(-1) : graph.values[id].type.shape[0];
  };
  const Dim batch = graph.inputs.empty() ? -1 : batch_of(graph.inputs[0]);
  const bool is_stack =
      batch != -1 && batch != 0 &&
      std::ranges::all_of(graph.inputs, [&](ValueId id) { return batch_of(id) == batch; }) &&
      std::ranges::all_of(whole, [&](const Tensor& x) { return x.dim(0) == whole[0].dim(0); });
  if (!is_stack) return visit(whole);
  const int64_t count = whole[0].size(0);
  // Only the first axis of images is sure to be a batch; a sequence's may be time.
  const int64_t step =
      batch.is_number() ? batch.number() : (whole[0].rank() == 4 ? kOpenBatch : count);
  for (int64_t start = 0; start < count; start += step) {
    const Tensor picks =
        remainder(arange(batch.is_number() ? step : std::min(step, count - start)) + start, count);
    Tensors part;
    for (const Tensor& x : whole) part.push_back(index_select(x, 0, picks));
    if (!visit(part)) return false;
  }
  return true;
}

class Histogram {
 public:
  explicit Histogram(const ValueRange& range)
      : range_(range), width_((range.high - range.low) / kBins), counts_(kBins) {}

  void add(const Tensor& values) {
    const auto low = static_cast<float>(range_.low);
    const auto inverse = static_cast<float>(width_ > 1e-30 ? 1 / width_ : 0);
    for (const float x : std::span(values.data<float>(), values.numel())) {
      const float bin = (x - low) * inverse;
      ++counts_[bin > 0 ? static_cast<size_t>(std::min<float>(bin, kBins - 1)) : 0];
    }
    total_ += values.numel();
  }

  ValueRange without_tails(double percentile) const {
    const auto bins_dropped = [&](auto bin) {
      int dropped = 0;
      for (double spare = static_cast<double>(total_) * (100 - percentile) / 100;
           dropped + 1 < kBins; ++dropped) {
        spare -= static_cast<double>(*bin++);
        if (spare < 0) break;
      }
      return dropped;
    };
    return {range_.low + width_ * bins_dropped(counts_.begin()),
            range_.high - width_ * bins_dropped(counts_.rbegin())};
  }

 private:
  static constexpr int kBins = 8192;

  ValueRange range_;
  double width_;
  std::vector<int64_t> counts_;
  int64_t total_ = 0;
};

}  // namespace

void for_each_sample(const Calibration& calibration, const Graph& graph, std::string_view activity,
                     FunctionRef<bool(const Tensors&)> visit) {
  const size_t files = calibration.files.size();
  const size_t total = files + calibration.feeds.size();
  Progress progress(activity, total);
  for (size_t i = 0; i < total; ++i) {
    progress.show(i);
    const Feed feed = i < files ? read_feed(calibration.files[i], graph, calibration.images)
                                : calibration.feeds[i - files];
    const auto name = [&] {
      return i < files ? calibration.files[i].string() : fmt::format("sample {}", i - files);
    };
    if (!with_context(name, [&] { return visit_batches(feed, graph, visit); })) return;
  }
}

std::map<ValueId, ValueRange> measure_ranges(const Calibration& calibration, Graph graph,
                                             const std::vector<ValueId>& values) {
  graph.outputs.clear();
  for (const ValueId id : values) graph.outputs.push_back({graph.values[id].name, id});
  const Executable model(graph, cpu_device(), 0);
  std::map<ValueId, ValueRange> ranges;
  for_each_sample(calibration, graph, "measuring ranges", [&](const Tensors& inputs) {
    const std::vector<Tensor> outputs = model.run(inputs);
    for (size_t i = 0; i < values.size(); ++i) {
      ValueRange& range = ranges[values[i]];
      if (outputs[i].numel() == 0) continue;
      const ValueRange seen{amin(outputs[i]).item(), amax(outputs[i]).item()};
      if (!std::isfinite(seen.high - seen.low))
        fail("it makes the tensor '{}' NaN or infinite; check its preprocessing",
             graph.outputs[i].name);
      range = {std::min(range.low, seen.low), std::max(range.high, seen.high)};
    }
    return true;
  });
  if (calibration.percentile == 100) return ranges;

  std::vector<Histogram> histograms;
  histograms.reserve(values.size());
  for (const ValueId id : values) histograms.emplace_back(ranges[id]);
  for_each_sample(calibration, graph, "finding outliers", [&](const Tensors& inputs) {
    const std::vector<Tensor> outputs = model.run(inputs);
    parallel_for(std::ssize(values), [&](int64_t i, int) { histograms[i].add(outputs[i]); });
    return true;
  });
  for (size_t i = 0; i < values.size(); ++i)
    ranges[values[i]] = histograms[i].without_tails(calibration.percentile);
  return ranges;
}

Tensors mean_outputs(const Calibration& calibration, const Graph& graph,
                     std::string_view activity) {
  const Executable model(graph, cpu_device(), 0);
  Tensors means(graph.outputs.size(), 0.0);
  int batches = 0;
  for_each_sample(calibration, graph, activity, [&](const Tensors& inputs) {
    const std::vector<Tensor> outputs = model.run(inputs);
    ++batches;
    for (size_t i = 0; i < means.size(); ++i)
      means[i] = means[i] + (where(isnan(outputs[i]), 0, outputs[i]) - means[i]) / batches;
    return true;
  });
  return means;
}

}  // namespace upslope
