#include "cli/commands.h"
#include "cli/output.h"
#include "core/device.h"
#include "core/threads.h"
#include "kernels/cpu/simd/targets.h"

namespace upslope::cli {
namespace {

void list_devices(bool as_json) {
  cpu::check_target_setting();
  Json list = Json::array();
  std::vector<Row> rows = {{"device", "hardware", "memory", "threads", "simd"}};
  const auto [usable, unusable] = all_devices();
  for (const Device* device : usable) {
    list.push_back({{"name", device->name()},
                    {"hardware", device->hardware()},
                    {"memory_bytes", device->memory_bytes()}});
    rows.push_back(
        {device->name(), device->hardware(), format_bytes(device->memory_bytes()), "", ""});
  }
  list[0].update({{"threads", max_threads()},
                  {"simd", cpu::current_target()},
                  {"simd_available", cpu::available_targets()}});
  rows[1][3] = std::to_string(max_threads());
  rows[1][4] = cpu::current_target();
  as_json ? print_json(list) : print_table(rows, "<<>><");
  // Programs take each entry of the JSON list for a device that they can use.
  for (const auto& [name, hardware, reason] : unusable) {
    fmt::print(as_json ? stderr : stdout, "\n{}{} cannot be used: {}\n", name,
               hardware.empty() ? "" : " (" + hardware + ")", reason);
  }
}

}  // namespace

void add_devices(CLI::App& app) {
  const auto as_json = std::make_shared<bool>(false);
  CLI::App& command = *app.add_subcommand("devices", "List the devices that models can run on");
  command.add_flag("--json", *as_json, "Print JSON");
  command.callback([as_json] { list_devices(*as_json); });
}

}  // namespace upslope::cli
