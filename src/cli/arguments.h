// Arguments that several commands share.
#pragma once

#include <CLI/CLI.hpp>
#include <map>
#include <string>
#include <vector>

#include "core/file.h"
#include "upslope/model.h"

namespace upslope::cli {

struct ModelArguments {
  std::string path;
  std::string device = "cpu";
  int threads = 0;
  Path op_file;

  void add_to(CLI::App& command);
  Model open() const { return Model(path, device, threads, op_file); }
};

void add_op_file_option(CLI::App& command, Path& path);

// --shape NAME:1,3,224,224, any number of times, or once with ';' between the inputs.
void add_shape_option(CLI::App& command, std::map<std::string, Ints>& shapes,
                      const std::string& help);

// --input NAME=x.npy, any number of times. A model's only input needs no name.
void add_input_option(CLI::App& command, std::vector<std::string>& arguments);
std::map<std::string, Tensor> read_inputs(const Model& model,
                                          const std::vector<std::string>& arguments);

// For options that take a count.
CLI::Validator at_least(int lowest);

}  // namespace upslope::cli
