#include "api/compile_cache.h"

#include <link.h>

#include <algorithm>

#include "api/report.h"
#include "core/digest.h"
#include "core/text.h"
#include "graph/om_file.h"
#include "upslope/model.h"

namespace upslope {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kDefaultMegabytes = 4096;
// Each store lists the folder.
constexpr size_t kMaxEntries = 1000;

// A hash of this library's notes, among which the linker has put a hash of its code. Two builds of
// one release may compile differently.
std::string build_id() {
  std::string id;
  const auto add_notes = [](dl_phdr_info* library, size_t, void* result) {
    const std::span segments(library->dlpi_phdr, library->dlpi_phnum);
    const auto here = reinterpret_cast<uintptr_t>(&build_id) - library->dlpi_addr;
    const auto holds_this = [&](const ElfW(Phdr) & part) {
      return part.p_type == PT_LOAD && here - part.p_vaddr < part.p_memsz;
    };
    if (std::ranges::none_of(segments, holds_this)) return 0;
    for (const ElfW(Phdr) & part : segments) {
      if (part.p_type != PT_NOTE) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers
      const auto* notes = reinterpret_cast<const std::byte*>(library->dlpi_addr + part.p_vaddr);
      *static_cast<std::string*>(result) += digest_of(std::span(notes, part.p_memsz));
    }
    return 1;
  };
  dl_iterate_phdr(add_notes, &id);
  return id;
}

}  // namespace

std::optional<CompileCache> CompileCache::open() {
  const char* setting = std::getenv("UPSLOPE_CACHE_MB");
  const std::optional<uint32_t> megabytes = setting == nullptr || *setting == '\0'
                                                ? kDefaultMegabytes
                                                : parse_number<uint32_t>(trim(setting));
  if (!megabytes)
    fail("UPSLOPE_CACHE_MB is '{}', but must be a whole number of MiB; 0 turns the cache off",
         setting);
  const Path root = cache_folder();
  if (*megabytes == 0 || root.empty()) return std::nullopt;
  return CompileCache(root / "models", uint64_t{*megabytes} << 20);
}

Path CompileCache::path_for(const std::string& key) const {
  static const std::string build = version() + build_id();
  return folder_ / (digest_of(build + key) + ".om");
}

std::optional<Graph> CompileCache::load(const std::string& key) const {
  const Path path = path_for(key);
  std::error_code error;
  if (!fs::is_regular_file(path, error)) return std::nullopt;
  fs::last_write_time(path, fs::file_time_type::clock::now(), error);  // marks it as used
  try {
    return read_om(map_file(path));
  } catch (const Error&) {
    return std::nullopt;
  }
}

void CompileCache::store(const std::string& key, const Graph& graph) const {
  if (weight_bytes_in(graph) > max_bytes_) return;
  std::error_code error;
  // The models may be private.
  if (fs::create_directories(folder_, error)) fs::permissions(folder_, fs::perms::owner_all, error);
  try {
    write_om(graph, path_for(key));
  } catch (const Error&) {
    return;
  }
  remove_oldest();
}

// A process that has mapped an entry keeps it, even once it is removed.
void CompileCache::remove_oldest() const {
  struct Entry {
    fs::file_time_type used;
    uint64_t bytes;
    Path path;
  };
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(folder_, error); file != fs::directory_iterator();
       file.increment(error)) {
    const uint64_t bytes = file->file_size(error);
    if (!error && file->path().extension() == ".om")
      entries.push_back({file->last_write_time(error), bytes, file->path()});
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  uint64_t total = 0;
  for (size_t i = 0; i < entries.size(); ++i) {
    total += entries[i].bytes;
    if (total > max_bytes_ || i >= kMaxEntries) fs::remove(entries[i].path, error);
  }
}

}  // namespace upslope
