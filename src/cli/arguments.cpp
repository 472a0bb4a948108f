#include "cli/arguments.h"

#include "core/text.h"
#include "io/npy.h"

namespace upslope::cli {
namespace {

// Names may have colons of their own, as TensorFlow's "input:0" does.
void parse_shape(const std::string& text, std::map<std::string, Ints>& shapes) {
  const auto refuse = [&] {
    throw CLI::ValidationError(
        "--shape", fmt::format("'{}' is not NAME:SIZE,SIZE,... (-1 means any size)", text));
  };
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos || colon == 0) refuse();
  Ints sizes;
  for (const std::string_view item : split_list(std::string_view(text).substr(colon + 1), ',')) {
    const int64_t size = parse_number<int64_t>(item).value_or(-2);
    if (size < -1) refuse();
    sizes.push_back(size);
  }
  const std::string name(trim(std::string_view(text).substr(0, colon)));
  if (!shapes.emplace(name, sizes).second) {
    throw CLI::ValidationError("--shape", fmt::format("'{}' is given twice", name));
  }
}

}  // namespace

CLI::Validator at_least(int lowest) {
  const auto check = [lowest](const std::string& text) -> std::string {
    if (parse_number<int>(text).value_or(lowest - 1) >= lowest) return "";
    return fmt::format("'{}' is not a whole number of at least {}", text, lowest);
  };
  return {check, ""};
}

void ModelArguments::add_to(CLI::App& command) {
  command.add_option("model", path, "An .om file, or an ONNX file to compile in memory")
      ->required();
  command.add_option("--device", device, "Where to run; see `upslope devices`")
      ->capture_default_str();
  command.add_option("--threads", threads, "The maximum number of threads [all]")
      ->check(at_least(1));
  add_op_file_option(command, op_file);
}

void add_op_file_option(CLI::App& command, Path& path) {
  command
      .add_option_function<std::string>(
          "--op-file", [&path](const std::string& text) { path = text; },
          "A JSON list of custom operators")
      ->type_name("FILE");
}

void add_shape_option(CLI::App& command, std::map<std::string, Ints>& shapes,
                      const std::string& help) {
  const auto parse = [&shapes](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) parse_shape(text, shapes);
  };
  command.add_option_function<std::vector<std::string>>("--shape", parse, help)
      ->type_name("NAME:SIZE,...")
      ->delimiter(';')
      ->allow_extra_args(false);
}

void add_input_option(CLI::App& command, std::vector<std::string>& arguments) {
  command.add_option("-i,--input", arguments, "An input's data; repeat it for each input")
      ->type_name("NAME=FILE.npy")
      ->allow_extra_args(false);
}

std::map<std::string, Tensor> read_inputs(const Model& model,
                                          const std::vector<std::string>& arguments) {
  const std::vector<TensorInfo> declared = model.inputs();
  std::map<std::string, Tensor> inputs;
  for (const std::string& argument : arguments) {
    size_t equals = argument.find('=');
    for (const TensorInfo& input : declared) {
      if (argument.starts_with(input.name + "=")) equals = input.name.size();
    }
    const bool is_named = equals != std::string::npos;
    if (!is_named && declared.size() != 1) {
      throw CLI::ValidationError("--input", fmt::format("'{}' is not NAME=FILE.npy", argument));
    }
    const std::string name = is_named ? argument.substr(0, equals) : declared[0].name;
    if (inputs.contains(name)) {
      throw CLI::ValidationError("--input", fmt::format("'{}' is given twice", name));
    }
    inputs[name] = read_npy(is_named ? argument.substr(equals + 1) : argument);
  }
  return inputs;
}

}  // namespace upslope::cli
