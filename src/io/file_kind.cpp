#include "io/file_kind.h"

#include <algorithm>
#include <array>

namespace upslope {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view magic;
  size_t offset;
  std::string_view description;
  FileKind kind = FileKind::other;
};

constexpr std::array kSignatures = {
    Signature{"\xFF\xD8\xFF", 0, "a JPEG image", FileKind::jpeg},
    Signature{"\x89PNG\r\n\x1A\n", 0, "a PNG image", FileKind::png},
    Signature{"\x93NUMPY", 0, "a NumPy array", FileKind::npy},
    Signature{"GIF8", 0, "a GIF image"},
    Signature{"WEBPVP8", 8, "a WebP image", FileKind::webp},
    Signature{"ftyphei", 4, "a HEIC image"},
    Signature{"ftypavif", 4, "an AVIF image"},
    Signature{"II*\0"sv, 0, "a TIFF image"},
    Signature{"MM\0*"sv, 0, "a TIFF image"},
    Signature{"\x89UPSLOPE", 0, "a compiled .om model"},
    Signature{"PK\x03\x04", 0, "a zip archive (as PyTorch checkpoints and .npz files are)"},
    Signature{"\x1F\x8B\x08", 0, "a gzip archive"},
    Signature{"\x89HDF\r\n", 0, "an HDF5 file (as Keras models are)"},
    Signature{"TFL3", 4, "a TensorFlow Lite model"},
    Signature{"ORTM", 4, "an .ort file of ONNX Runtime (open the ONNX file that it was made from)"},
    Signature{"GGUF", 0, "a GGUF model"},
    Signature{"\0\0\0\0{\""sv, 4, "a safetensors file (weights with no graph)"},
    Signature{"\x80\x02", 0, "a Python pickle"},
    Signature{"\x80\x04\x95", 0, "a Python pickle"},
    Signature{"version https://git-lfs", 0, "a Git LFS pointer (run `git lfs pull`)"},
};

// "BM" could also start a text file, so a BMP must also have a zero at byte 17, the high byte of
// its header's size.
constexpr Signature kBitmap{"BM", 0, "a BMP image", FileKind::bmp};

const Signature* find_signature(std::string_view content) {
  if (content.size() > 18 && content.starts_with(kBitmap.magic) && content[17] == 0)
    return &kBitmap;
  const auto* found = std::ranges::find_if(kSignatures, [&](const Signature& signature) {
    return content.size() >= signature.offset &&
           content.substr(signature.offset).starts_with(signature.magic);
  });
  return found == kSignatures.end() ? nullptr : found;
}

}  // namespace

FileKind kind_of(const SharedBytes& file) {
  const Signature* signature = find_signature(file.text());
  return signature == nullptr ? FileKind::other : signature->kind;
}

std::string describe_content(const SharedBytes& file) {
  if (const Signature* signature = find_signature(file.text())) {
    return std::string(signature->description);
  }
  const bool is_text = std::ranges::all_of(file.text().substr(0, 512), [](unsigned char byte) {
    return byte >= ' ' || byte == '\n' || byte == '\r' || byte == '\t';
  });
  return is_text ? "a text file" : "";
}

void fail_wrong_kind(const SharedBytes& file, std::string_view wanted) {
  if (file.bytes.empty()) fail("the file is empty");
  const std::string content = describe_content(file);
  fail("this is {}not {}", content.empty() ? "" : content + ", ", wanted);
}

}  // namespace upslope
