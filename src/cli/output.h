#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "io/text.h"

namespace upslope::cli {

using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;

void print_error(std::string_view message);
void print_json(const Json& document);
// `alignment` has '<' or '>' for each column.
void print_table(const std::vector<Row>& rows, std::string_view alignment, int indent = 0);

// A bar on standard error, if that is a terminal; else a line at each tenth of a long job.
class Progress {
 public:
  explicit Progress(size_t total);
  void show(size_t done);
  // To be called before anything else is printed.
  void clear();

 private:
  size_t total_;
  bool is_terminal_;
  bool is_shown_ = false;
};

}  // namespace upslope::cli
