#include <algorithm>
#include <cstring>

#include "core/tensor.h"
#include "io/decoders.h"

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_NO_STDIO
#define STBI_FAILURE_USERMSG
#include <stb/stb_image.h>

namespace upslope {
namespace {

// stb would read zeros past the end of a file in memory, and say nothing.
struct Source {
  std::span<const std::byte> unread;
  bool ran_out = false;

  static Source& of(void* source) { return *static_cast<Source*>(source); }
  std::span<const std::byte> take(int count) {
    const auto taken = unread.first(std::min<size_t>(unread.size(), count));
    ran_out = ran_out || (count > 0 && taken.empty());
    unread = unread.subspan(taken.size());
    return taken;
  }
};

constexpr stbi_io_callbacks kCallbacks{
    [](void* source, char* to, int count) {
      const auto taken = Source::of(source).take(count);
      std::memcpy(to, taken.data(), taken.size());
      return static_cast<int>(taken.size());
    },
    [](void* source, int count) { Source::of(source).take(count); },
    [](void* source) { return Source::of(source).unread.empty() ? 1 : 0; }};

}  // namespace

DecodedImage decode_bmp(const SharedBytes& file) {
  int width = 0;
  int height = 0;
  Source source{file.bytes};
  if (stbi_info_from_callbacks(&kCallbacks, &source, &width, &height, nullptr) == 0 || width <= 0 ||
      height == 0) {
    fail("the BMP is damaged or compressed; save it uncompressed, or as a PNG");
  }
  const Tensor pixels = allocate_pixels(std::abs(int64_t{height}), width, 4);
  source = {file.bytes};
  const std::unique_ptr<stbi_uc, void (*)(void*)> decoded(
      stbi_load_from_callbacks(&kCallbacks, &source, &width, &height, nullptr, 4), stbi_image_free);
  if (!decoded || source.ran_out) fail("the BMP is damaged or truncated");
  std::memcpy(address_of(pixels).host(), decoded.get(), pixels.numel());
  return {on_white(pixels), {}};
}

}  // namespace upslope
