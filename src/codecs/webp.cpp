#include <webp/decode.h>
#include <webp/demux.h>

#include "codecs/decoders.h"
#include "core/tensor.h"

namespace upslope {
namespace {

std::vector<uint8_t> exif_of(const WebPData& data) {
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> chunks(WebPDemux(&data),
                                                                    WebPDemuxDelete);
  WebPChunkIterator found{};
  if (!chunks || WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &found) == 0) return {};
  std::vector<uint8_t> exif = with_exif_header({found.chunk.bytes, found.chunk.size});
  WebPDemuxReleaseChunkIterator(&found);
  return exif;
}

}  // namespace

DecodedImage decode_webp(const SharedBytes& file) {
  const WebPData data{reinterpret_cast<const uint8_t*>(file.bytes.data()), file.bytes.size()};
  WebPBitstreamFeatures features{};
  if (WebPGetFeatures(data.bytes, data.size, &features) != VP8_STATUS_OK)
    fail("the WebP's header is damaged");
  if (features.has_animation != 0) fail("the WebP is animated; save one frame of it");
  const Tensor pixels = allocate_pixels(features.height, features.width, 4);
  if (WebPDecodeRGBAInto(data.bytes, data.size, address_of(pixels).host<uint8_t>(), pixels.numel(),
                         4 * features.width) == nullptr) {
    fail("the WebP is damaged or truncated");
  }
  return {blend_onto_white(pixels), exif_of(data)};
}

}  // namespace upslope
