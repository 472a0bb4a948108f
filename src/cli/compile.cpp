#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "core/file.h"
#include "core/text.h"

namespace upslope::cli {
namespace {

struct CompileArguments {
  std::string model;
  std::string output;
  CompileOptions options;
  std::string log;
  bool no_optimize = false;
};

void compile_model(CompileArguments& arguments) {
  const Path model = arguments.model;
  const Path output =
      arguments.output.empty()
          ? Path(model.has_filename() ? model : model.parent_path()).replace_extension(".om")
          : Path(arguments.output);
  arguments.options.shows_log = arguments.log == "debug";
  arguments.options.optimize = !arguments.no_optimize;
  fmt::print("{}", printable_lines(compile(arguments.model, output, arguments.options)));
  std::error_code unknown;
  const size_t bytes = std::filesystem::file_size(output, unknown);
  if (!unknown) fmt::print("wrote {} ({})\n", printable(output.string()), format_bytes(bytes));
}

}  // namespace

void add_compile(CLI::App& app) {
  const auto arguments = std::make_shared<CompileArguments>();
  CLI::App& command = *app.add_subcommand("compile", "Compile a model to an .om file");
  command.footer(
      "PyTorch's and TensorFlow's loaders can run code from a file: compile only files that you "
      "trust.");
  command
      .add_option("model", arguments->model,
                  "ONNX, a SavedModel folder, a frozen .pb, .pt2, .mindir or .prototxt")
      ->required();
  command.add_option("--weight", arguments->options.weight, "A Caffe model's .caffemodel");
  command.add_option("--log", arguments->log, "debug shows the output of a framework's converter")
      ->check(CLI::IsMember({"debug", "error"}));
  command.add_option("-o,--output", arguments->output, "The file to write [MODEL.om]");
  add_shape_option(command, arguments->options.shapes, "An input's shape; -1 means any size");
  command
      .add_option("--precision", arguments->options.precision,
                  "fp32, fp16, bf16, int8, int8-dynamic, int8-weights or int4")
      ->capture_default_str();
  command.add_option("--calibration", arguments->options.calibration,
                     "Samples for int8: a folder of images, .npy or .npz files, or a JSON file");
  add_op_file_option(command, arguments->options.op_file);
  command.add_flag("--zero-padding", arguments->options.zero_padding,
                   "Give zeros for the tokens that an attention mask hides, and skip them");
  command.add_flag("--no-optimize", arguments->no_optimize, "Turn the compiler's passes off");
  command.callback([arguments] { compile_model(*arguments); });
}

}  // namespace upslope::cli
