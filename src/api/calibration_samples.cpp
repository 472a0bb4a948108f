// Reads calibration samples, checks them against the model's inputs, and cuts them into batches.
#include <algorithm>

#include "api/calibration.h"
#include "codecs/image.h"
#include "codecs/npz.h"
#include "core/progress.h"
#include "core/text.h"
#include "io/npy.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

Feed read_feed(const Path& file, const Graph& graph, const ImageOptions& options) {
  std::vector<TensorInfo> inputs;
  inputs.reserve(graph.inputs.size());
  for (const ValueId id : graph.inputs)
    inputs.push_back({.name = graph.values[id].name,
                      .dtype = graph.values[id].type.dtype,
                      .shape = graph.values[id].type.shape});
  if (to_lower(file.extension().string()) == ".npz") return read_npz(file);
  if (!has_image_name(file)) return {{"", read_npy(file)}};
  const Tensor photo = read_image(file);
  return about_file(file, [&] { return Feed{{"", ImageInput(inputs, options).batch_of(photo)}}; });
}

// The feed's array for this input, with a batch axis, and in the input's type. For a model's sole
// input, the array's name does not matter.
Tensor array_for(const Feed& feed, const Value& input, bool is_sole) {
  const auto found = is_sole && feed.size() == 1 ? feed.begin() : feed.find(input.name);
  if (found == feed.end())
    fail("it has no array for the input '{}'; give .npz files or dicts with one for each input",
         input.name);
  const auto& [dtype, shape] = input.type;
  Tensor x =
      found->second.rank() + 1 == input.type.rank() ? unsqueeze(found->second, 0) : found->second;
  Shape wanted = shape;
  if (x.rank() > 0 && !wanted.empty()) wanted[0] = x.dim(0);
  // A decoder's past may be empty.
  if (!may_be_equal(x.shape(), wanted) || (x.numel() == 0 && (is_sole || x.dim(0) == 0)))
    fail("its shape is {}, but the input '{}' takes {}", found->second.shape(), input.name, shape);
  if (is_floating(x.dtype()) != is_floating(dtype))
    fail("it is {}, but the input '{}' takes {}", x.dtype(), input.name, dtype);
  x = cast(x, dtype);
  if (all(isfinite(x)).item() == 0)
    fail("it has a NaN or an infinity for the input '{}'; remove that sample", input.name);
  return x;
}

// If all inputs share their first axis, the feed is a stack of samples, and is cut into batches.
// Where the model's batch size is fixed, the last batch is filled from the start of the stack.
bool visit_batches(const Feed& feed, const Graph& graph, FunctionRef<bool(const Tensors&)> visit) {
  constexpr int64_t kImagesPerBatch = 8;
  Tensors whole;
  for (const ValueId id : graph.inputs)
    whole.push_back(array_for(feed, graph.values[id], graph.inputs.size() == 1));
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
  // A first axis of any size is cut only for images. That of a sequence may be time, not a batch.
  const int64_t step =
      batch.is_number() ? batch.number() : (whole[0].rank() == 4 ? kImagesPerBatch : count);
  for (int64_t start = 0; start < count; start += step) {
    const Tensor picks =
        remainder(arange(batch.is_number() ? step : std::min(step, count - start)) + start, count);
    Tensors part;
    for (const Tensor& x : whole) part.push_back(index_select(x, 0, picks));
    if (!visit(part)) return false;
  }
  return true;
}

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

}  // namespace upslope
