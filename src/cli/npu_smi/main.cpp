// Prints the table of Huawei's npu-smi, which scripts parse, filled with Upslope's devices. None of
// them is an NPU.
#include "ascend/cann.h"
#include "ascend/settings.h"
#include "ascend/usage.h"
#include "core/text.h"
#include "upslope/model.h"

namespace upslope::acl {
namespace {

constexpr std::string_view kUsage =
    R"(Usage: npu-smi info      show the device behind each AscendCL id, and each process's memory
       npu-smi info -l   list the ids
       npu-smi -v        show the version
)";

constexpr int kWidth = 104;

void print_line(std::string_view text) { fmt::print("| {:<{}} |\n", text, kWidth - 2); }

void print_rule(char mark) {
  fmt::print("+{}+{}+{}+\n", std::string(31, mark), std::string(17, mark), std::string(54, mark));
}

void print_row(std::string_view first, std::string_view second, std::string_view third,
               std::string_view fourth) {
  fmt::print("| {:<7} {:<21} | {:<15} | {:<52} |\n", first, second, third, fourth);
}

// Rounded up, so that no process shows as holding nothing.
size_t megabytes(size_t bytes) { return (bytes + (1 << 20) - 1) >> 20; }

void print_board(const Board& board, const std::vector<ProcessUsage>& processes) {
  size_t used = 0;
  for (const ProcessUsage& process : processes)
    used += process.board == board.number ? process.bytes : 0;
  std::string name = board.device->name();
  for (char& letter : name) letter = static_cast<char>(std::toupper(letter));
  print_row(std::to_string(board.number), name, "OK", "NA           NA                0     / 0");
  print_row("0", std::to_string(board.number), "NA",
            fmt::format("NA           {:<4} / {}", megabytes(used), megabytes(board.memory_bytes)));
  print_rule('=');
}

void print_processes(const Board& board, const std::vector<ProcessUsage>& processes) {
  bool has_any = false;
  for (const auto& [pid, name, number, bytes] : processes) {
    if (number != board.number) continue;
    print_row(std::to_string(number), "0", std::to_string(pid),
              fmt::format("{:<24} | {}", printable(name), megabytes(bytes)));
    has_any = true;
  }
  if (!has_any) print_line(fmt::format("No running processes found in device {}", board.number));
  print_rule('=');
}

void print_info(const std::vector<Board>& boards) {
  const std::vector<ProcessUsage> processes = find_usage();
  fmt::print("+{}+\n", std::string(kWidth, '-'));
  print_line(fmt::format("{:<48} Version: {}", "npu-smi (Upslope; no NPU is used)", version()));
  print_rule('-');
  print_row("NPU", "Name", "Health", "Power(W)     Temp(C)           Hugepages-Usage(page)");
  print_row("Chip", "Device", "Bus-Id", "AICore(%)    Memory-Usage(MB)");
  print_rule('=');
  for (const Board& board : boards) print_board(board, processes);
  print_rule('-');
  print_row("NPU", "Chip", "Process id", "Process name             | Process memory(MB)");
  print_rule('=');
  for (const Board& board : boards) print_processes(board, processes);
  for (const Board& board : boards)
    fmt::print("Device {} is {}: {}\n", board.number, board.device->name(),
               board.device->hardware());
}

void print_list(const std::vector<Board>& boards) {
  fmt::print("\t{:<30} : {}\n", "Total Count", boards.size());
  for (const Board& board : boards) {
    fmt::print("\n\t{:<30} : {}\n\t{:<30} : {}\n\t{:<30} : 1\n", "NPU ID", board.number,
               "Product Name", board.device->hardware(), "Chip Count");
  }
}

int run(const std::string& command) {
  warn_if_cann_is_hidden("npu-smi");
  if (command == "info") {
    print_info(read_settings().boards);
  } else if (command == "info -l") {
    print_list(read_settings().boards);
  } else if (command == "-v" || command == "--version") {
    fmt::print("npu-smi version: {} (Upslope)\n", version());
  } else if (command.ends_with("-h") || command.ends_with("--help")) {
    fmt::print("{}", kUsage);
  } else {
    if (!command.empty())
      fmt::print(stderr, "npu-smi: '{}' is not supported\n", printable(command));
    fmt::print(stderr, "{}", kUsage);
    return 2;
  }
  return 0;
}

}  // namespace
}  // namespace upslope::acl

int main(int argc, char** argv) try {
  return upslope::acl::run(upslope::join(std::span(argv + 1, argv + argc), " "));
} catch (const std::exception& error) {
  std::fprintf(stderr, "npu-smi: error: %s\n", error.what());
  return 1;
}
