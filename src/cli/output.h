#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "core/error.h"

namespace upslope::cli {

using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;

// With control characters spelled out, so that a name from a file cannot drive the terminal.
std::string printable(std::string_view text);

void print_error(std::string_view message);
void print_json(const Json& document);
// `alignment` has '<' or '>' for each column.
void print_table(const std::vector<Row>& rows, std::string_view alignment, int indent = 0);

// "97.5 MiB".
std::string format_bytes(size_t bytes);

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
