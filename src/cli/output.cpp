#include "cli/output.h"

namespace upslope::cli {

void print_error(std::string_view message) {
  std::fflush(stdout);
  std::fputs(fmt::format("upslope: error: {}\n", printable_lines(message)).c_str(), stderr);
}

void print_json(const Json& document) {
  fmt::print("{}\n", document.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
}

void print_table(const std::vector<Row>& rows, std::string_view alignment, int indent) {
  std::vector<size_t> widths(alignment.size(), 0);
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], printable(row[i]).size());
  }
  for (const Row& row : rows) {
    std::string line(indent, ' ');
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = printable(row[i]);
      line += alignment[i] == '>' ? fmt::format("{:>{}}  ", cell, widths[i])
                                  : fmt::format("{:<{}}  ", cell, widths[i]);
    }
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

}  // namespace upslope::cli
