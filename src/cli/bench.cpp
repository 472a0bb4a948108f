#include <algorithm>
#include <cmath>

#include "api/profile.h"
#include "api/report.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "core/threads.h"
#include "kernels/cpu/simd/targets.h"
#include "runtime/executable.h"

namespace upslope::cli {
namespace {

struct BenchArguments {
  ModelArguments model;
  Shapes shapes;
  std::vector<std::string> inputs;
  int warmup = 3;
  int runs = 0;
  bool profile = false;
  Path trace;
  bool json = false;
};

double gflops(int64_t multiply_adds, double seconds) {
  return 2e-9 * static_cast<double>(multiply_adds) / seconds;
}

void add_profile(Json& report, const std::vector<LayerTime>& layers) {
  report["layers"] = report["operators"] = Json::array();
  for (const auto& [name, op, sizes, seconds, multiply_adds] : layers) {
    report["layers"].push_back({{"name", name},
                                {"op", op},
                                {"shape", std::vector(sizes.begin(), sizes.end())},
                                {"ms", 1e3 * seconds},
                                {"gflops", gflops(multiply_adds, seconds)}});
  }
  for (const auto& [op, count, seconds] : totals_by_operator(layers)) {
    report["operators"].push_back({{"op", op}, {"layers", count}, {"ms", 1e3 * seconds}});
  }
}

Row time_and_share(double seconds, double total_seconds) {
  return {fmt::format("{:.3f}", 1e3 * seconds),
          fmt::format("{:.1f}%", 100 * seconds / total_seconds)};
}

void print_layers(const std::vector<LayerTime>& layers, double total_seconds) {
  std::vector<Row> rows = {{"ms", "share", "GFLOP/s", "operator", "output", "node"}};
  for (const auto& [name, op, sizes, seconds, multiply_adds] : layers) {
    Row& row = rows.emplace_back(time_and_share(seconds, total_seconds));
    row.insert(row.end(),
               {multiply_adds > 0 ? fmt::format("{:.0f}", gflops(multiply_adds, seconds)) : "", op,
                to_string(sizes), name});
  }
  print_table(rows, ">>><<<");
}

void print_totals(std::vector<LayerTime> layers, double total_seconds) {
  constexpr size_t kSlowestLayers = 10;
  std::vector<Row> rows = {{"ms", "share", "layers", "operator"}};
  for (const auto& [op, count, seconds] : totals_by_operator(layers)) {
    Row& row = rows.emplace_back(time_and_share(seconds, total_seconds));
    row.insert(row.end(), {std::to_string(count), op});
  }
  fmt::print("\nBy operator\n");
  print_table(rows, ">>><");
  std::ranges::stable_sort(layers, std::greater(), &LayerTime::seconds);
  layers.resize(std::min(layers.size(), kSlowestLayers));
  fmt::print("\nSlowest layers\n");
  print_layers(layers, total_seconds);
}

void bench(const BenchArguments& arguments) {
  const Model model = arguments.model.open();
  const auto inputs = sample_inputs(model, arguments.shapes, read_inputs(model, arguments.inputs));
  std::optional<AtomicFile> trace;  // opened first, so that a bad path is refused at once
  if (!arguments.trace.empty()) trace.emplace(arguments.trace);
  // Layers are timed in runs of their own, since reading the clock for each slows a run.
  const std::vector<double> seconds = time_runs(model, inputs, arguments.warmup, arguments.runs);
  const std::vector<LayerTime> layers =
      time_layers(model, inputs, arguments.profile ? static_cast<int>(seconds.size()) : 1);
  if (trace) {
    trace->write(trace_run(model, inputs));
    trace->commit();
  }
  int64_t multiply_adds = 0;
  double layer_seconds = 0;
  for (const LayerTime& layer : layers) {
    multiply_adds += layer.multiply_adds;
    layer_seconds += layer.seconds;
  }
  const ThreadLimit limit(arguments.model.threads);
  const double median = seconds[seconds.size() / 2];
  const double p90 = seconds[seconds.size() * 9 / 10];
  const double rate = gflops(multiply_adds, median);
  const Device& device = model.executable().device();
  const double peak = is_cpu(device) ? 1e-9 * cpu::measure_peak_flops(thread_count()) : NAN;

  if (arguments.json) {
    Json report = {{"device", arguments.model.device},
                   {"threads", thread_count()},
                   {"runs", seconds.size()},
                   {"median_ms", 1e3 * median},
                   {"min_ms", 1e3 * seconds[0]},
                   {"p90_ms", 1e3 * p90},
                   {"multiply_adds", multiply_adds},
                   {"gflops", rate},
                   {"peak_gflops", peak}};
    if (arguments.profile) add_profile(report, layers);
    return print_json(report);
  }
  if (arguments.profile) {
    print_layers(layers, layer_seconds);
    fmt::print("\n");
  }
  fmt::print("median {:.3f} ms, min {:.3f} ms, p90 {:.3f} ms ({} runs, {})\n", 1e3 * median,
             1e3 * seconds[0], 1e3 * p90, seconds.size(),
             is_cpu(device) ? fmt::format("{} thread(s), {}", thread_count(), cpu::current_target())
                            : device.name());
  if (multiply_adds > 0) {
    fmt::print("{:.0f} GFLOP/s{}\n", rate,
               is_cpu(device) ? fmt::format(", {:.0f}% of the measured FMA peak of {:.0f}",
                                            100 * rate / peak, peak)
                              : "");
  }
  if (arguments.profile) print_totals(layers, layer_seconds);
}

}  // namespace

void add_bench(CLI::App& app) {
  const auto arguments = std::make_shared<BenchArguments>();
  CLI::App& command = *app.add_subcommand("bench", "Measure a model's latency");
  arguments->model.add_to(command);
  add_shape_option(command, arguments->shapes, "The shape of an input to fill with random data");
  add_input_option(command, arguments->inputs);
  command.add_option("--warmup", arguments->warmup, "The number of untimed runs to do first")
      ->check(at_least(0))
      ->capture_default_str();
  command
      .add_option("--runs", arguments->runs,
                  "The number of timed runs [as many as take two seconds]")
      ->check(at_least(1));
  command.add_flag("--profile", arguments->profile,
                   "Show each layer's time, the totals by operator, and the slowest layers");
  command.add_option("--trace", arguments->trace,
                     "Write one run's layers to this file, as a Chrome trace");
  command.add_flag("--json", arguments->json, "Print JSON");
  command.callback([arguments] { bench(*arguments); });
}

}  // namespace upslope::cli
