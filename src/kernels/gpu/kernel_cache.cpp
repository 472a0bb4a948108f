#include "kernels/gpu/kernel_cache.h"

#include "core/digest.h"
#include "core/error.h"

namespace upslope::gpu {
namespace {

constexpr size_t kDigestLength = 32;

}  // namespace

CacheEntry::CacheEntry(const std::string& compiler, const std::string& source) : source_(source) {
  if (const Path folder = cache_folder(); !folder.empty())
    stem_ = folder / "kernels" / digest_of(compiler + source);
}

std::optional<std::string> CacheEntry::read() const {
  try {
    if (stem_.empty()) return std::nullopt;
    const SharedBytes file = map_file(stem_.string() + ".bin");
    const std::string_view text = file.text();
    if (text.size() <= kDigestLength || !text.starts_with(digest_of(text.substr(kDigestLength))))
      return std::nullopt;
    return std::string(text.substr(kDigestLength));
  } catch (const Error&) {
    return std::nullopt;
  }
}

void CacheEntry::write(const std::string& binary) const {
  if (stem_.empty()) return;
  std::error_code reported_by_the_write;
  std::filesystem::create_directories(stem_.parent_path(), reported_by_the_write);
  try {
    for (const auto& [suffix, text] :
         {std::pair(".cl", source_), {".bin", digest_of(binary) + binary}}) {
      AtomicFile file(stem_.string() + suffix);
      file.write(text);
      file.commit();
    }
  } catch (const Error&) {
    return;  // it is compiled again next time
  }
}

}  // namespace upslope::gpu
