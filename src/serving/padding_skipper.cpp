#include "serving/padding_skipper.h"

#include <algorithm>

#include "compiler/padding/padding.h"
#include "core/shortcuts.h"

namespace upslope {
namespace {

// Packing and spreading the rows takes time too, so a little padding is not worth skipping.
constexpr double kMaxNeededShare = 0.9;

}  // namespace

std::unique_ptr<PaddingSkipper> PaddingSkipper::of(const Executable& model) {
  if (!is_enabled(Shortcut::skip_padding)) return nullptr;
  std::optional<PackedGraphs> graphs = pack_tokens(model.graph());
  if (!graphs) return nullptr;
  return std::make_unique<PaddingSkipper>(std::move(graphs->finder), std::move(graphs->packed),
                                          model);
}

PaddingSkipper::PaddingSkipper(Graph finder, Graph packed, const Executable& model)
    : finder_(std::move(finder), model.constants(), model.threads()),
      packed_(std::move(packed), model.constants(), model.threads()) {}

std::optional<std::vector<Tensor>> PaddingSkipper::run(TensorSpan inputs,
                                                       const StepObserver* observer,
                                                       TensorSpan targets) const {
  const Tensor needed = finder_.run(inputs)[0];
  const int64_t length = needed.sizes()[1];
  const std::span flags(address_of(needed).host<const bool>(), needed.numel());
  const int64_t rows = std::ranges::count(flags, true);
  if (rows == 0 || static_cast<double>(rows) > kMaxNeededShare * static_cast<double>(flags.size()))
    return std::nullopt;

  std::vector<int64_t> texts;
  std::vector<int64_t> positions;
  std::vector<int64_t> places;
  for (int64_t text = 0; text < needed.sizes()[0]; ++text) {
    // Every text has a row. Another text's would bring its NaNs along.
    const int64_t first_row = std::ssize(texts);
    for (int64_t position = 0; position < length; ++position) {
      const bool is_needed = flags[text * length + position];
      places.push_back(is_needed ? std::ssize(texts) : first_row);
      if (!is_needed) continue;
      texts.push_back(text);
      positions.push_back(position);
    }
  }
  Tensors all(inputs.begin(), inputs.end());
  all.push_back(tensor(texts, {1, rows}));
  all.push_back(tensor(positions, {1, rows}));
  all.push_back(tensor(places, needed.sizes()));
  return packed_.run(all, observer, targets);
}

}  // namespace upslope
