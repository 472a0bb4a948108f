#include "api/report.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "runtime/executable.h"

namespace upslope::cli {
namespace {

struct InspectArguments {
  ModelArguments model;
  Shapes shapes;
  bool json = false;
  bool dot = false;
};

Json to_json(const std::vector<TensorInfo>& tensors) {
  Json list = Json::array();
  for (const auto& [name, dtype, shape] : tensors) {
    Json sizes = Json::array();
    for (const Dim dim : shape) {
      sizes.push_back(dim.is_number() ? Json(dim.number()) : Json(to_string(dim)));
    }
    list.push_back({{"name", name}, {"dtype", to_string(dtype)}, {"shape", sizes}});
  }
  return list;
}

void print_section(std::string_view title, const std::vector<Row>& rows,
                   std::string_view alignment) {
  if (rows.empty()) return;
  fmt::print("{}\n", title);
  print_table(rows, alignment, 2);
}

void print_tensors(std::string_view title, const std::vector<TensorInfo>& tensors) {
  std::vector<Row> rows;
  rows.reserve(tensors.size());
  for (const auto& [name, dtype, shape] : tensors) {
    rows.push_back({name, std::string(to_string(dtype)), to_string(shape)});
  }
  print_section(title, rows, "<<<");
}

void inspect(const InspectArguments& arguments) {
  const Model model = arguments.model.open();
  if (arguments.dot) return fmt::print("{}", to_dot(model));
  const auto [operators, weight_bytes, workspace_bytes] = summarize(model, arguments.shapes);
  if (arguments.json) {
    return print_json({{"inputs", to_json(model.inputs())},
                       {"outputs", to_json(model.outputs())},
                       {"operators", operators},
                       {"fallbacks", model.executable().fallbacks()},
                       {"weight_bytes", weight_bytes},
                       {"workspace_bytes", workspace_bytes ? Json(*workspace_bytes) : Json()},
                       {"metadata", model.metadata()}});
  }
  print_tensors("Inputs", model.inputs());
  print_tensors("Outputs", model.outputs());
  std::vector<Row> rows;
  rows.reserve(operators.size());
  for (const auto& [label, count] : operators) rows.push_back({std::to_string(count), label});
  print_section("Operators", rows, "><");
  rows.clear();
  for (const std::string& node : model.executable().fallbacks()) rows.push_back({node});
  print_section("Falls back to the cpu", rows, "<");
  print_section("Memory",
                {{"weights", format_bytes(weight_bytes)},
                 {"workspace", workspace_bytes ? format_bytes(*workspace_bytes) + " for each run"
                               : model.executable().has_one_plan()
                                   ? "depends on the inputs' sizes; give --shape"
                                   : "depends on the data"}},
                "<<");
  rows.clear();
  for (const auto& [key, value] : model.metadata()) rows.push_back({key, value});
  print_section("Metadata", rows, "<<");
}

}  // namespace

void add_inspect(CLI::App& app) {
  const auto arguments = std::make_shared<InspectArguments>();
  CLI::App& command =
      *app.add_subcommand("inspect", "Show a model's inputs, outputs, operators and memory");
  arguments->model.add_to(command);
  add_shape_option(command, arguments->shapes, "An input's shape, to work out the memory");
  CLI::Option* json = command.add_flag("--json", arguments->json, "Print JSON");
  command.add_flag("--dot", arguments->dot, "Print the compiled graph for Graphviz")
      ->excludes(json);
  command.callback([arguments] { inspect(*arguments); });
}

}  // namespace upslope::cli
