#include "cli/commands.h"
#include "cli/output.h"
#include "core/device.h"
#include "core/threads.h"
#include "kernels/cpu/targets.h"

namespace upslope::cli {
namespace {

void list_devices(bool as_json) {
  cpu::check_target_setting();
  const Device& device = cpu_device();
  if (as_json) {
    return print_json(Json::array({{{"name", device.name()},
                                    {"hardware", device.hardware()},
                                    {"memory_bytes", device.memory_bytes()},
                                    {"threads", max_threads()},
                                    {"simd", cpu::current_target()},
                                    {"simd_available", cpu::available_targets()}}}));
  }
  print_table({{"device", "hardware", "memory", "threads", "simd"},
               {device.name(), device.hardware(), format_bytes(device.memory_bytes()),
                std::to_string(max_threads()), cpu::current_target()}},
              "<<>><");
}

}  // namespace

void add_devices(CLI::App& app) {
  const auto as_json = std::make_shared<bool>(false);
  CLI::App& command = *app.add_subcommand("devices", "List what models can run on");
  command.add_flag("--json", *as_json, "Print JSON");
  command.callback([as_json] { list_devices(*as_json); });
}

}  // namespace upslope::cli
