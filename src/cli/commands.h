#pragma once

#include <CLI/CLI.hpp>

namespace upslope::cli {

// Each adds one subcommand, whose callback does the work.
void add_bench(CLI::App& app);
void add_classify(CLI::App& app);
void add_compile(CLI::App& app);
void add_compare(CLI::App& app);
void add_devices(CLI::App& app);
void add_env(CLI::App& app);
void add_inspect(CLI::App& app);
void add_run(CLI::App& app);

inline constexpr int kExitRefused = 1;
inline constexpr int kExitUsage = 2;

}  // namespace upslope::cli
