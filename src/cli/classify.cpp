#include "api/classifier.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "core/dtype.h"
#include "core/progress.h"
#include "io/labels.h"
#include "io/punctuation.h"

namespace upslope::cli {
namespace {

struct ClassifyArguments {
  ModelArguments model;
  std::vector<std::string> images;
  std::string labels;
  int64_t top = 5;
  bool json = false;
  std::string interpolation = "bilinear";
  ClassifierOptions options;
};

void print_predictions(const Path& image, const std::vector<Prediction>& predictions) {
  std::vector<Row> rows;
  rows.reserve(predictions.size());
  for (const auto& [index, label, probability] : predictions) {
    rows.push_back({fmt::format("{:5.1f}%", 100 * probability), std::to_string(index), label});
  }
  fmt::print("{}\n", printable(image.string()));
  print_table(rows, ">><", 2);
}

Json to_json(const Path& image, const std::vector<Prediction>& predictions) {
  Json list = Json::array();
  for (const auto& [index, label, probability] : predictions) {
    list.push_back({{"index", index}, {"label", label}, {"probability", probability}});
  }
  return {{"image", image.string()}, {"predictions", list}};
}

void classify_images(ClassifyArguments& arguments) {
  ClassifierOptions& options = arguments.options;
  if (!arguments.labels.empty()) options.labels = read_labels(arguments.labels);
  if (arguments.interpolation == "bicubic") options.interpolation = Interpolation::bicubic;
  const Model model = arguments.model.open();
  const Classifier classifier(model, options);
  const TensorInfo input = model.inputs()[0];
  if (!is_floating(input.dtype) && !(options.mean.empty() && options.std.empty())) {
    fail("input '{}' is {} and takes the pixels unscaled; leave out --mean and --std", input.name,
         input.dtype);
  }

  Json results = Json::array();
  size_t failures = 0;
  const auto report_failure = [&](const Path& path, const Error& error) {
    ++failures;
    // The path may really be a flag that was typed with a full-width dash.
    std::string argument = path.string();
    print_error(error.what() + blame_full_width(std::array{argument.data()}, error.what()));
    results.push_back({{"image", path.string()}, {"error", error.what()}});
  };
  std::vector<Path> images;
  for (const std::string& path : arguments.images) {
    try {
      std::ranges::move(find_images(path), std::back_inserter(images));
    } catch (const Error& error) {
      report_failure(path, error);
    }
  }
  Progress progress("classifying", images.size());
  for (size_t index = 0; index < images.size(); ++index) {
    try {
      const std::vector<Prediction> predictions = classifier.classify(images[index], arguments.top);
      progress.clear();
      results.push_back(to_json(images[index], predictions));
      if (!arguments.json) print_predictions(images[index], predictions);
    } catch (const Error& error) {
      progress.clear();
      report_failure(images[index], error);
    }
    progress.show(index + 1);
  }
  progress.clear();
  if (arguments.json) print_json(results);
  if (failures == 0) return;
  if (results.size() > 1) print_error(fmt::format("{} of {} failed", failures, results.size()));
  throw CLI::RuntimeError(kExitRefused);
}

}  // namespace

void add_classify(CLI::App& app) {
  const auto arguments = std::make_shared<ClassifyArguments>();
  ClassifierOptions& options = arguments->options;
  CLI::App& command = *app.add_subcommand("classify", "Classify images");
  arguments->model.add_to(command);
  command.add_option("images", arguments->images, "Image files, or folders of them")->required();
  command.add_option("--labels", arguments->labels,
                     "A file of class names: one a line, a config.json, or a Python dict or list");
  command.add_option("--top", arguments->top, "How many classes to show")
      ->check(at_least(1))
      ->capture_default_str();
  command.add_flag("--json", arguments->json, "Print JSON");

  const std::string group = "Preprocessing";
  command
      .add_option_function<int64_t>(
          "--resize", [&options](int64_t side) { options.resize = side; },
          "The shorter side before cropping; 0 stretches the whole image [256/224 of the crop]")
      ->check(at_least(0))
      ->group(group);
  command
      .add_option_function<int64_t>(
          "--crop", [&options](int64_t side) { options.crop = side; },
          "The side of the centre crop [the model's, or 224]")
      ->check(at_least(1))
      ->group(group);
  command.add_option("--interpolation", arguments->interpolation, "How to resize")
      ->check(CLI::IsMember({"bilinear", "bicubic"}))
      ->capture_default_str()
      ->group(group);
  command
      .add_option("--mean", options.mean,
                  "Subtracted from pixels scaled to 0..1 [0.485,0.456,0.406]")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->group(group);
  command.add_option("--std", options.std, "Divides the pixels after --mean [0.229,0.224,0.225]")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->group(group);
  command.add_flag("--bgr", options.bgr, "Feed the channels as blue, green, red")->group(group);
  command.callback([arguments] { classify_images(*arguments); });
}

}  // namespace upslope::cli
