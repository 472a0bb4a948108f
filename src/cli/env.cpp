// `upslope env`. The build scripts of AscendCL programs expect the folder layout of Huawei's
// toolkit, and a wheel cannot contain the symbolic links that would provide it. So this makes that
// layout in the user's cache, as links into the package, and prints the variables that point at it.
#include "ascend/cann.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "core/file.h"

namespace upslope::cli {
namespace {

namespace fs = std::filesystem;

std::string quoted(const std::string& text) {
  std::string result = "'";
  for (const char letter : text)
    result += letter == '\'' ? std::string(R"('\'')") : std::string(1, letter);
  return result + "'";
}

std::string exports(const Path& root, const Path& package) {
  std::string text;
  const auto set = [&](std::string_view name, const Path& value) {
    text += fmt::format("export {}={}\n", name, quoted(value.string()));
  };
  for (const char* name :
       {"ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME", "CANN_PATH", "DDK_PATH", "INSTALL_DIR"})
    set(name, root);
  set("NPU_HOST_LIB", root / "runtime/lib64/stub");
  text +=
      "export THIRDPART_PATH=\"${THIRDPART_PATH:-$DDK_PATH}\"\nexport CPU_ARCH=\"$(uname -m)\"\n";
  const std::pair<const char*, Path> lists[] = {{"PATH", package / "bin"},
                                                {"LD_LIBRARY_PATH", package / "lib"},
                                                {"LIBRARY_PATH", package / "lib"},
                                                {"CPATH", package / "include"},
                                                {"CMAKE_PREFIX_PATH", package}};
  for (const auto& [name, folder] : lists)
    text += fmt::format("export {0}={1}\"${{{0}:+:${0}}}\"\n", name, quoted(folder.string()));
  return text;
}

// An existing link is not an error, since another process may be making the same one.
void link(const Path& name, const Path& target) {
  fs::create_directories(name.parent_path());
  std::error_code error;
  fs::create_symlink(target, name, error);
  if (error && !fs::is_symlink(name)) throw fs::filesystem_error("cannot make a link", name, error);
}

Path make_toolkit(const Path& cache, const Path& package) {
  const Path base = cache / fmt::format("ascend-{:016x}", fs::hash_value(package));
  const Path root = base / "latest";
  for (const fs::directory_entry& library : fs::directory_iterator(package / "lib")) {
    if (library.path().extension() == ".so")
      link(root / "lib64" / library.path().filename(), library);
  }
  // A library that is loaded through those links looks here for the libraries bundled in the wheel.
  link(base / "upslope.libs", package.parent_path() / "upslope.libs");
  for (const char* name : {"lib64/stub", "devlib"}) link(root / name, package / "lib");
  for (const char* name : {"bin", "atc/bin"}) link(root / name, package / "bin");
  for (const char* name : {"include", "runtime/include", "acllib/include"})
    link(root / name, package / "include");
  for (const char* name : {"runtime/lib64", "acllib/lib64"}) link(root / name, root / "lib64");
  for (const Path& folder : {base, root}) {
    AtomicFile script(folder / "set_env.sh");
    script.write(exports(root, package));
    script.commit();
  }
  return root;
}

void print_environment() {
  acl::warn_if_cann_is_hidden("environment");
  const Path package = fs::read_symlink("/proc/self/exe").parent_path().parent_path();
  try {
    if (cache_folder().empty()) fail("HOME is not set");
    const Path root = make_toolkit(cache_folder(), package);
    fmt::print("{}", exports(root, package));
  } catch (const std::runtime_error& error) {
    fail(
        "cannot make the toolkit's folders: {}; set XDG_CACHE_HOME to a folder that you can write "
        "to",
        error.what());
  }
}

}  // namespace

void add_env(CLI::App& app) {
  app.add_subcommand(
         "env", R"x(Print the variables for building AscendCL programs: eval "$(upslope env)")x")
      ->callback(print_environment);
}

}  // namespace upslope::cli
