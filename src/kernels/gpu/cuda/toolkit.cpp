#include "kernels/gpu/cuda/toolkit.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>

#include "core/file.h"
#include "core/text.h"

namespace upslope::gpu::cuda {
namespace {

std::vector<std::string> package_folders;

Path setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// Adds `inner` of each folder in `parent` whose name starts with `prefix`, the highest name first.
void add_matches(std::vector<Path>& found, const Path& parent, std::string_view prefix,
                 const char* inner) {
  std::error_code missing;
  const auto first = std::ssize(found);
  for (const auto& entry : std::filesystem::directory_iterator(parent, missing)) {
    if (entry.path().filename().string().starts_with(prefix)) found.push_back(entry.path() / inner);
  }
  std::sort(found.begin() + first, found.end(), std::greater());
}

// A command, or a program in C, has no Python to ask.
std::vector<Path> site_folders() {
  std::vector<Path> sites(package_folders.begin(), package_folders.end());
  Dl_info own{};  // site-packages/upslope/lib/libupslope.so
  if (dladdr(reinterpret_cast<void*>(&set_package_folders), &own) != 0) {
    std::error_code ignored;
    const Path library = std::filesystem::canonical(own.dli_fname, ignored);
    sites.push_back(library.parent_path().parent_path().parent_path());
  }
  for (const Path& prefix : {setting("VIRTUAL_ENV"), setting("CONDA_PREFIX")}) {
    if (!prefix.empty()) add_matches(sites, prefix / "lib", "python3", "site-packages");
  }
  return sites;
}

// An empty one stands for the loader's own search. pip's come first, since PyTorch uses those, and
// the loader would hand it any library of the same name that we had loaded.
std::vector<Path> library_folders() {
  if (const std::string given = setting("UPSLOPE_CUDA_PATH"); !given.empty()) {
    const std::vector<std::string_view> folders = split_list(given, ':');
    return {folders.begin(), folders.end()};
  }
  std::vector<Path> folders;
  for (const Path& site : site_folders()) {
    if (!site.empty()) add_matches(folders, site / "nvidia", "cu", "lib");
  }
  for (const auto& [name, inner] :
       {std::pair("CONDA_PREFIX", "lib"), {"CUDA_HOME", "lib64"}, {"CUDA_PATH", "lib64"}}) {
    if (!setting(name).empty()) folders.push_back(setting(name) / inner);
  }
  folders.emplace_back();
  for (const char* parent : {"/usr/local", "/opt"}) add_matches(folders, parent, "cuda", "lib64");
  return folders;
}

}  // namespace

void set_package_folders(std::vector<std::string> folders) { package_folders = std::move(folders); }

std::vector<std::string> find_libraries(const std::vector<std::string>& names) {
  std::vector<std::string> found;
  for (const Path& folder : library_folders()) {
    for (const std::string& name : names) {
      std::error_code missing;
      const Path file = folder.empty() ? Path(name) : canonical(folder, missing) / name;
      const bool is_there = folder.empty() || (!missing && exists(file, missing));
      if (is_there && std::ranges::count(found, file.string()) == 0) found.push_back(file);
    }
  }
  return found;
}

}  // namespace upslope::gpu::cuda
