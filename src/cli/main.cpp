#include <csignal>

#include "cli/commands.h"
#include "cli/output.h"
#include "io/punctuation.h"
#include "upslope/model.h"

namespace upslope::cli {
namespace {

int run(int argc, char** argv) {
  CLI::App app("Compiles neural networks to .om files, and runs them.", "upslope");
  app.set_version_flag("--version", "upslope " + version());
  app.require_subcommand(0, 1);
  for (const auto add : {add_compile, add_run, add_classify, add_inspect, add_bench, add_compare,
                         add_devices, add_env}) {
    add(app);
  }
  app.parse_complete_callback([&] { refuse_hidden_flags({argv + 1, argv + argc}); });
  try {
    app.parse(argc, argv);
  } catch (const CLI::RuntimeError& error) {
    return error.get_exit_code();
  } catch (const CLI::ParseError& error) {
    if (app.exit(error) == 0) return 0;
    const std::string cause = blame_full_width({argv + 1, argv + argc}, error.what());
    if (!cause.empty()) fmt::print(stderr, "{}\n", printable(cause.substr(1)));
    return kExitUsage;
  }
  if (app.get_subcommands().empty()) {
    fmt::print(stderr, "{}", app.help());
    return kExitUsage;
  }
  if (std::fflush(stdout) != 0) fail("cannot write the output");
  return 0;
}

}  // namespace
}  // namespace upslope::cli

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // report a file size limit as an error, rather than be killed
  try {
    return upslope::cli::run(argc, argv);
  } catch (const std::bad_alloc&) {
    upslope::cli::print_error("out of memory");
  } catch (const std::exception& error) {
    upslope::cli::print_error(error.what() +
                              upslope::blame_full_width({argv + 1, argv + argc}, error.what()));
  }
  return upslope::cli::kExitRefused;
}
