#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "core/file.h"

namespace upslope::cli {
namespace {

struct Arguments {
  std::string model;
  std::string output;
  CompileOptions options;
  bool no_optimize = false;
};

void compile_model(Arguments& arguments) {
  const Path output = arguments.output.empty() ? Path(arguments.model).replace_extension(".om")
                                               : Path(arguments.output);
  arguments.options.optimize = !arguments.no_optimize;
  compile(arguments.model, output, arguments.options);
  std::error_code unknown;
  const size_t bytes = std::filesystem::file_size(output, unknown);
  if (!unknown) fmt::print("wrote {} ({})\n", printable(output.string()), format_bytes(bytes));
}

}  // namespace

void add_compile(CLI::App& app) {
  const auto arguments = std::make_shared<Arguments>();
  CLI::App& command = *app.add_subcommand("compile", "Compile an ONNX model to an .om file");
  command.add_option("model", arguments->model, "The ONNX file")->required();
  command.add_option("-o,--output", arguments->output, "The file to write [MODEL.om]");
  add_shape_option(command, arguments->options.shapes, "An input's shape; -1 means any size");
  command.add_option("--precision", arguments->options.precision, "The arithmetic")
      ->capture_default_str();
  add_op_file_option(command, arguments->options.op_file);
  command.add_flag("--no-optimize", arguments->no_optimize, "Turn the compiler's passes off");
  command.callback([arguments] { compile_model(*arguments); });
}

}  // namespace upslope::cli
