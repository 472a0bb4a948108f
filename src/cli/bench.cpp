#include <cmath>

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
  bool json = false;
};

double gflops(int64_t multiply_adds, double seconds) {
  return 2e-9 * static_cast<double>(multiply_adds) / seconds;
}

Json layers_json(const Timing& timing) {
  Json layers = Json::array();
  for (const auto& [name, op, sizes, seconds, multiply_adds] : timing.layers) {
    layers.push_back({{"name", name},
                      {"op", op},
                      {"shape", std::vector(sizes.begin(), sizes.end())},
                      {"ms", 1e3 * seconds},
                      {"gflops", gflops(multiply_adds, seconds)}});
  }
  return layers;
}

void print_layers(const Timing& timing, double total_seconds) {
  std::vector<Row> rows = {{"ms", "share", "GFLOP/s", "operator", "output", "node"}};
  for (const auto& [name, op, sizes, seconds, multiply_adds] : timing.layers) {
    rows.push_back({fmt::format("{:.3f}", 1e3 * seconds),
                    fmt::format("{:.1f}%", 100 * seconds / total_seconds),
                    multiply_adds > 0 ? fmt::format("{:.0f}", gflops(multiply_adds, seconds)) : "",
                    op, to_string(sizes), name});
  }
  print_table(rows, ">>><<<");
  fmt::print("\n");
}

void bench(const BenchArguments& arguments) {
  const Model model = arguments.model.open();
  const auto inputs = sample_inputs(model, arguments.shapes, read_inputs(model, arguments.inputs));
  const Timing timing = time_model(model, inputs, arguments.warmup, arguments.runs);
  const ThreadLimit limit(arguments.model.threads);
  const std::vector<double>& seconds = timing.seconds;
  const double median = seconds[seconds.size() / 2];
  const double p90 = seconds[seconds.size() * 9 / 10];
  const double rate = gflops(timing.multiply_adds, median);
  const Device& device = model.executable().device();
  const double peak = is_cpu(device) ? 1e-9 * cpu::measure_peak_flops(thread_count()) : NAN;

  if (arguments.json) {
    Json report = {{"device", arguments.model.device},
                   {"threads", thread_count()},
                   {"runs", seconds.size()},
                   {"median_ms", 1e3 * median},
                   {"min_ms", 1e3 * seconds[0]},
                   {"p90_ms", 1e3 * p90},
                   {"multiply_adds", timing.multiply_adds},
                   {"gflops", rate},
                   {"peak_gflops", peak}};
    if (arguments.profile) report["layers"] = layers_json(timing);
    return print_json(report);
  }
  if (arguments.profile) print_layers(timing, median);
  fmt::print("median {:.3f} ms, min {:.3f} ms, p90 {:.3f} ms ({} runs, {})\n", 1e3 * median,
             1e3 * seconds[0], 1e3 * p90, seconds.size(),
             is_cpu(device) ? fmt::format("{} thread(s), {}", thread_count(), cpu::current_target())
                            : device.name());
  if (timing.multiply_adds == 0) return;
  fmt::print("{:.0f} GFLOP/s{}\n", rate,
             is_cpu(device) ? fmt::format(", {:.0f}% of the measured FMA peak of {:.0f}",
                                          100 * rate / peak, peak)
                            : "");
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
  command.add_flag("--profile", arguments->profile, "Show each layer's time");
  command.add_flag("--json", arguments->json, "Print JSON");
  command.callback([arguments] { bench(*arguments); });
}

}  // namespace upslope::cli
