#include "frontends/onnx/tensors.h"

#include <algorithm>

#include "core/dtype.h"
#include "core/tensor.h"
#include "core/text.h"
#include "frontends/onnx/narrow_types.h"

namespace upslope::onnx {
namespace {

using Proto = proto::TensorProto;

// A type that is smaller than the field's entries, such as int8 or float16 in int32_data, is in the
// low bits of each.
template <typename Field>
Tensor from_field(const Field& field, const Layout& layout) {
  if (field.size() != layout.count()) {
    fail("the shape {} needs {} values, but there are {}", layout.sizes, layout.count(),
         field.size());
  }
  Tensor tensor = allocate_tensor(layout);
  std::byte* out = address_of(tensor).host();
  for (const auto& entry : field) {
    std::memcpy(out, &entry, item_size(layout.dtype));
    out += item_size(layout.dtype);
  }
  return tensor;
}

Tensor from_typed_fields(const Proto& tensor, const Layout& layout) {
  switch (layout.dtype) {
    case DType::float32:
      return from_field(tensor.float_data(), layout);
    case DType::float64:
      return from_field(tensor.double_data(), layout);
    case DType::int64:
      return from_field(tensor.int64_data(), layout);
    case DType::uint32:
    case DType::uint64:
      return from_field(tensor.uint64_data(), layout);
    default:
      return from_field(tensor.int32_data(), layout);
  }
}

size_t parse_count(const proto::StringStringEntryProto& entry) {
  const std::optional<size_t> count = parse_number<size_t>(entry.value());
  if (!count)
    fail("the external data's {} '{}' is not a number of bytes", entry.key(), entry.value());
  return *count;
}

}  // namespace

int32_t element_type_of(DType dtype) { return onnx_code(dtype); }

int32_t narrow_type_of(int64_t element_type) {
  const NarrowType* type = find_narrow_type(element_type);
  return type != nullptr ? type->code : 0;
}

DType dtype_from(int64_t element_type) {
  if (const NarrowType* type = find_narrow_type(element_type)) return type->carrier;
  if (const std::optional<DType> dtype = dtype_with_onnx_code(element_type)) return *dtype;
  const auto number = static_cast<int>(element_type);
  fail("the element type {} is not supported",
       Proto::DataType_IsValid(number)
           ? std::string(Proto::DataType_Name(static_cast<Proto::DataType>(number)))
           : std::to_string(element_type));
}

SharedBytes TensorReader::external_data(const Proto& tensor, size_t expected_bytes) {
  Path location;
  size_t offset = 0;
  size_t length = expected_bytes;
  for (const auto& entry : tensor.external_data()) {
    if (entry.key() == "location") location = Path(entry.value()).lexically_normal();
    if (entry.key() == "offset") offset = parse_count(entry);
    if (entry.key() == "length") length = parse_count(entry);
  }
  // Symbolic links are followed, even out of the folder, since a model hub's cache consists of
  // them.
  if (location.empty() || location.is_absolute() || *location.begin() == "..") {
    fail("the external data '{}' is not inside the model's folder", location.string());
  }
  const Path path = folder_ / location;
  return with_context(
      [&] { return "external data " + path.string(); },
      [&] {
        if (!files_.contains(path)) files_.emplace(path, map_file(path));
        const SharedBytes& file = files_.at(path);
        if (offset > file.bytes.size() || length > file.bytes.size() - offset) {
          fail("the file is truncated: it has {} bytes, and {} are needed from byte {}",
               file.bytes.size(), length, offset);
        }
        return SharedBytes{file.bytes.subspan(offset, length), file.owner};
      });
}

Tensor TensorReader::read(const Proto& tensor) {
  Layout layout = contiguous_layout(dtype_from(tensor.data_type()),
                                    Ints(tensor.dims().begin(), tensor.dims().end()));
  const NarrowType* type = find_narrow_type(tensor.data_type());
  if (type == nullptr) return read_as(tensor, std::move(layout));
  const int64_t per_byte = 8 / type->bits;
  const int64_t bytes = (layout.count() + per_byte - 1) / per_byte;
  const Tensor packed =
      with_context([&] { return fmt::format("the packed bytes of {}", layout.sizes); },
                   [&] { return read_as(tensor, contiguous_layout(DType::uint8, {bytes})); });
  return unpack(*type, {packed.data<uint8_t>(), static_cast<size_t>(bytes)}, layout.sizes);
}

Tensor TensorReader::read_as(const Proto& tensor, Layout layout) {
  const bool is_external = tensor.data_location() == Proto::EXTERNAL;
  if (!is_external && !tensor.has_raw_data()) return from_typed_fields(tensor, layout);

  const SharedBytes data = is_external
                               ? external_data(tensor, layout.bytes())
                               : SharedBytes{std::as_bytes(std::span(tensor.raw_data())), model_};
  const bool is_aligned =
      reinterpret_cast<uintptr_t>(data.bytes.data()) % item_size(layout.dtype) == 0;
  if (!is_aligned || data.bytes.size() != layout.bytes()) {
    return from_bytes(data.bytes, layout.sizes, layout.dtype);
  }
  return borrow_tensor(data.bytes.data(), std::move(layout), data.owner);
}

}  // namespace upslope::onnx
