#include <algorithm>
#include <cstring>

#include "codecs/decoders.h"
#include "core/tensor.h"

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#define STBI_FAILURE_USERMSG
#include <stb/stb_image.h>

namespace upslope {
namespace {

// Feeds stb through callbacks, so that we notice a truncated file. Reading from memory, stb would
// silently supply zeros past the end.
struct Source {
  std::span<const std::byte> unread;
  bool is_truncated = false;

  static Source& of(void* source) { return *static_cast<Source*>(source); }
  std::span<const std::byte> take(int count) {
    const auto taken = unread.first(std::min<size_t>(unread.size(), count));
    is_truncated = is_truncated || (count > 0 && taken.empty());
    unread = unread.subspan(taken.size());
    return taken;
  }
};

constexpr stbi_io_callbacks kCallbacks{
    .read =
        [](void* source, char* to, int count) {
          const auto taken = Source::of(source).take(count);
          std::memcpy(to, taken.data(), taken.size());
          return static_cast<int>(taken.size());
        },
    .skip = [](void* source, int count) { Source::of(source).take(count); },
    .eof = [](void* source) { return Source::of(source).unread.empty() ? 1 : 0; }};

}  // namespace

DecodedImage decode_bmp(const SharedBytes& file) {
  int width = 0;
  int height = 0;
  Source source{file.bytes};
  if (stbi_info_from_callbacks(&kCallbacks, &source, &width, &height, nullptr) == 0 || width <= 0 ||
      height == 0) {
    fail("the BMP is damaged or compressed; save it uncompressed, or as a PNG");
  }
  // A BMP whose rows are stored top first has a negative height.
  const Tensor pixels = allocate_pixels(std::abs(int64_t{height}), width, 4);
  source = {file.bytes};
  const std::unique_ptr<stbi_uc, void (*)(void*)> decoded(
      stbi_load_from_callbacks(&kCallbacks, &source, &width, &height, nullptr, 4), stbi_image_free);
  if (!decoded || source.is_truncated) fail("the BMP is damaged or truncated");
  std::memcpy(address_of(pixels).host(), decoded.get(), pixels.numel());
  return {blend_onto_white(pixels), {}};
}

}  // namespace upslope
