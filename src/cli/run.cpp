#include <set>

#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "core/text.h"
#include "io/npy.h"
#include "serving/variants.h"

namespace upslope::cli {
namespace {

struct RunArguments {
  ModelArguments model;
  std::vector<std::string> inputs;
  std::string output_dir = ".";
};

// A safe file name for an output, whose own name may be any text. The file must stay inside the
// folder, and must not replace another output's.
std::string file_name_for(std::string name, std::set<std::string>& taken) {
  constexpr size_t kMaxStemLength = 200;
  name = printable(name.substr(0, kMaxStemLength), "_");
  for (char& c : name) {
    if (c == '/' || c == '\\') c = '_';
  }
  if (name.empty() || name.starts_with('.')) name.insert(0, "_");
  std::string stem = name;
  for (int copy = 2; !taken.insert(stem).second; ++copy) stem = fmt::format("{}_{}", name, copy);
  return stem + ".npy";
}

void run_model(const RunArguments& arguments) {
  const Model model = arguments.model.open();
  const auto [variant, outputs] = model.variants().run(read_inputs(model, arguments.inputs));

  std::error_code error;
  std::filesystem::create_directories(arguments.output_dir, error);
  if (error) fail("cannot make the folder {}: {}", arguments.output_dir, error.message());
  const std::vector<GraphOutput>& infos = variant->graph().outputs;
  std::set<std::string> taken;
  std::vector<Row> rows;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Path path = Path(arguments.output_dir) / file_name_for(infos[i].name, taken);
    write_npy(outputs[i], path);
    rows.push_back({infos[i].name, fmt::format("{} {}", outputs[i].dtype(), outputs[i].shape()),
                    path.string()});
  }
  print_table(rows, "<<<");
}

}  // namespace

void add_run(CLI::App& app) {
  const auto arguments = std::make_shared<RunArguments>();
  CLI::App& command = *app.add_subcommand("run", "Run a model on .npy files");
  arguments->model.add_to(command);
  add_input_option(command, arguments->inputs);
  command.add_option("--output-dir", arguments->output_dir, "Where each output's .npy file goes")
      ->capture_default_str();
  command.callback([arguments] { run_model(*arguments); });
}

}  // namespace upslope::cli
