#include "io/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "core/dtype.h"
#include "core/tensor.h"
#include "io/file_kind.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

// NumPy's code for the type, without the byte order: "f4".
std::string type_code(DType dtype) {
  char kind = is_unsigned(dtype) ? 'u' : 'i';
  if (is_floating(dtype)) kind = 'f';
  if (dtype == DType::boolean) kind = 'b';
  return fmt::format("{}{}", kind, item_size(dtype));
}

// The header is a Python dict. Returns what follows the key and its colon.
std::string_view field(std::string_view header, std::string_view key) {
  size_t start = header.find(key);
  if (start != std::string_view::npos)
    start = header.find_first_not_of("'\": ", start + key.size());
  if (start == std::string_view::npos) fail("the .npy header has no '{}'", key);
  return header.substr(start);
}

DType parse_type(std::string_view descr) {
  for (int number = 0; number < kDTypeCount; ++number) {
    const auto dtype = static_cast<DType>(number);
    if (dtype != DType::bfloat16 && descr.size() > 1 && descr.substr(1) == type_code(dtype)) {
      return dtype;
    }
  }
  fail("the array's type '{}' is not a plain number; convert it to one such as float32", descr);
}

Ints parse_shape(std::string_view text) {
  const size_t end = text.find(')');
  if (!text.starts_with('(') || end == std::string_view::npos) fail("the .npy shape is malformed");
  Ints sizes;
  // Python 2 wrote a long integer with an L after it.
  for (size_t at = text.find_first_not_of(", L", 1); at < end;
       at = text.find_first_not_of(", L", at)) {
    int64_t size = 0;
    const auto [next, error] = std::from_chars(text.data() + at, text.data() + end, size);
    if (error != std::errc()) fail("the .npy shape is malformed");
    sizes.push_back(size);
    at = next - text.data();
  }
  return sizes;
}

// The file holds the magic (6 bytes), the version (2), the header's length (2 in version 1, else
// 4), the header, and the data.
}  // namespace

Tensor parse_npy(const SharedBytes& file) {
  if (kind_of(file) != FileKind::npy)
    fail_wrong_kind(file, "a .npy file; write one with numpy.save");
  const auto require_size = [&](size_t bytes) {
    if (file.bytes.size() < bytes) {
      fail("the file is truncated: it has {} bytes and needs {}", file.bytes.size(), bytes);
    }
  };
  require_size(12);
  const size_t length_bytes = file.bytes[6] == std::byte{1} ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, file.bytes.data() + 8, length_bytes);
  const size_t data_start = 8 + length_bytes + length;
  require_size(data_start);

  const std::string_view header = file.text().substr(8 + length_bytes, length);
  std::string_view descr = field(header, "descr");
  descr = descr.substr(0, descr.find_first_of("'\""));
  const DType dtype = parse_type(descr);
  const Ints sizes = parse_shape(field(header, "shape"));
  Ints order = axis_range(0, std::ssize(sizes));
  if (field(header, "fortran_order").starts_with("True")) std::ranges::reverse(order);

  const Layout layout = dense_layout(dtype, sizes, order);
  require_size(data_start + layout.bytes());
  Tensor result = allocate_tensor(layout);
  std::byte* data = address_of(result).host();
  std::memcpy(data, file.bytes.data() + data_start, layout.bytes());
  // Swap the bytes of big-endian elements.
  for (size_t at = 0; descr[0] == '>' && at < layout.bytes(); at += item_size(dtype)) {
    std::reverse(data + at, data + at + item_size(dtype));
  }
  return result;
}

Tensor read_npy(const Path& path) {
  return about_file(path, [&] { return parse_npy(map_file(path)); });
}

void write_npy(const Tensor& tensor, const Path& path) {
  const Tensor data =
      contiguous(tensor.dtype() == DType::bfloat16 ? cast(tensor, DType::float32) : tensor);
  std::string header =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  type_code(data.dtype()), join(data.sizes()), data.rank() == 1 ? "," : "");
  // Pad the header with spaces so that the data starts at a multiple of 64 bytes.
  constexpr int64_t kPreamble = 10;
  header.resize(round_up(kPreamble + std::ssize(header) + 1, 64) - kPreamble - 1, ' ');
  header += '\n';

  AtomicFile file(path);
  file.write(kMagic);
  file.write(
      std::string{1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)});
  file.write(header);
  file.write(bytes_of(data));
  file.commit();
}

}  // namespace upslope
