#include "frontends/converters.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/auxv.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <thread>

namespace upslope {
namespace {

std::string& chosen_python() {
  static std::string python;
  return python;
}

std::string find_python() {
  if (const char* given = std::getenv("UPSLOPE_PYTHON"); given != nullptr && *given != 0)
    return given;
  if (!chosen_python().empty()) return chosen_python();
  // If this command was started from a virtual environment's bin folder, use the Python there.
  // NOLINTNEXTLINE(performance-no-int-to-ptr): getauxval returns a pointer as an integer
  const auto* command = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  const Path beside = Path(command).parent_path() / "python3";
  return access(beside.c_str(), X_OK) == 0 && beside.has_parent_path() ? beside.string()
                                                                       : "python3";
}

// _convert.py is in the Python package, one folder above this shared library.
Path converter_script() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&set_converter_python), &library);
  return std::filesystem::canonical(library.dli_fname).parent_path().parent_path() / "_convert.py";
}

std::shared_ptr<const Path> make_temporary_folder() {
  const char* parent = std::getenv("TMPDIR");
  std::string name = fmt::format("{}/upslope-XXXXXX", parent != nullptr ? parent : "/tmp");
  if (mkdtemp(name.data()) == nullptr)
    fail("cannot make {}: {}; set TMPDIR", name, std::strerror(errno));
  return {new Path(name), [](const Path* folder) {
            std::error_code ignored;
            std::filesystem::remove_all(*folder, ignored);
            delete folder;
          }};
}

// Returns the child's status, as waitpid gives it. An interruption kills the child.
int wait_for(pid_t child, const HeldSignals& held) {
  int status = 0;
  try {
    while (waitpid(child, &status, WNOHANG) == 0) {
      check_interrupt();
      if (held.is_one_waiting()) fail("interrupted");
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
  } catch (...) {
    kill(child, SIGKILL);
    waitpid(child, &status, 0);
    throw;
  }
  return status;
}

pid_t start(std::vector<std::string> command, bool shows_log, const HeldSignals& held) {
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &held.outer_mask());
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  if (!shows_log)
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    fail("its converter needs Python, but {} cannot be run: {}; set UPSLOPE_PYTHON", command[0],
         std::strerror(error));
  }
  return child;
}

}  // namespace

void set_converter_python(std::string python) { chosen_python() = std::move(python); }

Conversion::Conversion(ModelFormat format, const Path& source, const InputShapes& shapes,
                       const std::vector<std::string>& outputs, bool shows_log)
    : folder_(make_temporary_folder()) {
  const std::map<ModelFormat, std::string> names = {{ModelFormat::saved_model, "saved_model"},
                                                    {ModelFormat::frozen_graph, "frozen_graph"},
                                                    {ModelFormat::torch, "torch"},
                                                    {ModelFormat::mindir, "mindir"}};
  // Keeps the current folder and the script's folder off sys.path, where a file could shadow one of
  // the framework's modules.
  const std::string bootstrap =
      "import sys; sys.path.pop(0) if sys.path[0] == '' else 0; import runpy; "
      "runpy.run_path(sys.argv.pop(1), run_name='__main__')";
  std::vector<std::string> command{find_python(),    "-c",
                                   bootstrap,        converter_script(),
                                   names.at(format), std::filesystem::absolute(source),
                                   *folder_};
  for (const auto& [name, sizes] : shapes)
    command.push_back(fmt::format("--shape={}:{}", name, join(sizes, ",")));
  for (const std::string& name : outputs) command.push_back("--output=" + name);
  const int status = wait_for(start(std::move(command), shows_log, held_), held_);

  std::error_code ignored;
  // The script leaves its error message in this file.
  if (const Path cause = *folder_ / "cause"; std::filesystem::exists(cause, ignored)) {
    fail("{}", map_file(cause).text());
  }
  if (status != 0 || !std::filesystem::exists(model(), ignored)) {
    fail("its converter {}; --log=debug shows what it printed",
         WIFSIGNALED(status) ? fmt::format("was ended by signal {}", WTERMSIG(status)) : "failed");
  }
}

}  // namespace upslope
