#include "api/profile.h"

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>

#include "api/model.h"

namespace upslope {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace

std::vector<double> time_runs(const Model& model, const std::map<std::string, Tensor>& inputs,
                              int warmup, int runs) {
  constexpr int kMinRuns = 5;
  constexpr int kMaxRuns = 10'000;
  for (int run = 0; run < warmup; ++run) model.variants().run(inputs);
  std::vector<double> seconds;
  const auto begun = Clock::now();
  for (int run = 0;
       runs > 0 ? run < runs : run < kMinRuns || (run < kMaxRuns && seconds_since(begun) < 2);
       ++run) {
    const auto start = Clock::now();
    model.variants().run(inputs);
    seconds.push_back(seconds_since(start));
  }
  std::ranges::sort(seconds);
  return seconds;
}

std::vector<LayerTime> time_layers(const Model& model, const std::map<std::string, Tensor>& inputs,
                                   int runs) {
  std::vector<LayerTime> layers;
  std::vector<std::vector<double>> samples;
  model.run(inputs);  // so that the runs below start on the right variant
  for (int run = 0; run < runs; ++run) {
    std::map<const Step*, size_t> rows;  // a step that a loop repeats keeps one row
    const auto add_time = [&](const Step& step, double seconds) {
      const auto [row, is_new] = rows.try_emplace(&step, rows.size());
      if (row->second == layers.size()) {
        layers.push_back({.name = step.name, .op = step.label, .output_sizes = step.output_sizes});
        samples.emplace_back();
      }
      if (is_new) samples[row->second].push_back(0);
      samples[row->second].back() += seconds;
      if (run == 0) layers[row->second].multiply_adds += step.multiply_adds;
    };
    const StepObserver observer = add_time;
    model.variants().run(inputs, &observer);
  }
  for (size_t index = 0; index < layers.size(); ++index) {
    std::ranges::sort(samples[index]);
    layers[index].seconds = samples[index][samples[index].size() / 2];
  }
  return layers;
}

std::vector<OperatorTime> totals_by_operator(const std::vector<LayerTime>& layers) {
  std::vector<OperatorTime> totals;
  for (const LayerTime& layer : layers) {
    auto total = std::ranges::find(totals, layer.op, &OperatorTime::op);
    if (total == totals.end()) total = totals.insert(total, {.op = layer.op});
    ++total->layers;
    total->seconds += layer.seconds;
  }
  std::ranges::stable_sort(totals, std::greater(), &OperatorTime::seconds);
  return totals;
}

StepTimeline::StepTimeline() : start_(Clock::now()) {}

void StepTimeline::add(const Step& step, double seconds) {
  events.push_back(
      {{step.name, step.label, step.output_sizes, seconds}, seconds_since(start_) - seconds});
}

std::string trace_run(const Model& model, const std::map<std::string, Tensor>& inputs) {
  // The events are written after the run, so that writing them leaves no gaps in it.
  StepTimeline timeline;
  const auto add_event = [&](const Step& step, double seconds) { timeline.add(step, seconds); };
  const StepObserver observer = add_event;
  model.variants().run(inputs, &observer);

  using Json = nlohmann::json;
  std::string lines;
  for (const auto& [layer, start] : timeline.events) {
    const Json event = {
        {"name", layer.op},
        {"cat", "layer"},
        {"ph", "X"},  // a whole span, in microseconds
        {"ts", 1e6 * start},
        {"dur", 1e6 * layer.seconds},
        {"pid", 0},
        {"tid", 0},
        {"args", {{"node", layer.name}, {"output", to_string(layer.output_sizes)}}}};
    lines +=
        (lines.empty() ? "\n" : ",\n") + event.dump(-1, ' ', true, Json::error_handler_t::replace);
  }
  return "{\"traceEvents\": [" + lines + "\n]}\n";
}

}  // namespace upslope
