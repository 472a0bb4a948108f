#include "acl/mdl/tensor_desc.h"

#include <array>

#include "core/dtype.h"
#include "core/half.h"

using namespace upslope;
using namespace upslope::acl;

namespace {

constexpr auto kTypes = table_by_dtype<aclDataType>(
    ACL_BOOL, ACL_UINT8, ACL_UINT16, ACL_UINT32, ACL_UINT64, ACL_INT8, ACL_INT16, ACL_INT32,
    ACL_INT64, ACL_FLOAT16, ACL_BF16, ACL_FLOAT, ACL_DOUBLE);

// Programs call the getters on null, and expect blank answers.
TensorProperties& properties_of(const aclTensorDesc* desc) {
  if (desc == nullptr)
    throw Failure(ACL_ERROR_INVALID_PARAM, "the tensor description is null", /*is_expected=*/true);
  return get<TensorDesc>(desc)->properties;
}

int64_t dim_of(const aclTensorDesc* desc, size_t index) {
  const Ints& dims = properties_of(desc).dims;
  if (index >= dims.size()) refuse(ACL_ERROR_INVALID_PARAM, "{} has no axis {}", dims, index);
  return dims[index];
}

}  // namespace

aclDataType acl::to_acl(DType dtype) { return kTypes[static_cast<size_t>(dtype)]; }

size_t acl::element_count(const Ints& dims) {
  int64_t count = 1;
  for (const int64_t size : dims) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count) || count > INT64_MAX / 16) return 0;
  }
  return count;
}

float aclFloat16ToFloat(aclFloat16 value) { return Float16{value}.to_float(); }
aclFloat16 aclFloatToFloat16(float value) { return Float16::from(value).bits; }

size_t aclDataTypeSize(aclDataType type) {
  const auto* found = std::ranges::find(kTypes, type);
  if (found != kTypes.end()) return item_size(static_cast<DType>(found - kTypes.begin()));
  return type == ACL_COMPLEX32 ? 4 : type == ACL_COMPLEX64 ? 8 : type == ACL_COMPLEX128 ? 16 : 0;
}

aclTensorDesc* aclCreateTensorDesc(aclDataType type, int rank, const int64_t* dims,
                                   aclFormat format) {
  return value_of<aclTensorDesc*>(__func__, nullptr, [&] {
    if (rank < 0 || rank > ACL_MAX_DIM_CNT)
      refuse(ACL_ERROR_INVALID_PARAM, "numDims is {}, not 0 to {}", rank, ACL_MAX_DIM_CNT);
    if (rank > 0) required(dims, "dims");
    const auto desc = make<TensorDesc>();
    desc->properties = {.type = type, .format = format, .dims = {dims, dims + rank}};
    return static_cast<aclTensorDesc*>(desc->handle);
  });
}

void aclDestroyTensorDesc(const aclTensorDesc* desc) {
  if (desc != nullptr) status_of(__func__, [&] { remove_object(*get<TensorDesc>(desc)); });
}

void aclSetTensorDescName(aclTensorDesc* desc, const char* name) {
  status_of(__func__, [&] { properties_of(desc).name = &required(name, "name"); });
}

const char* aclGetTensorDescName(aclTensorDesc* desc) {
  return value_of(__func__, "", [&] { return properties_of(desc).name.c_str(); });
}

aclDataType aclGetTensorDescType(const aclTensorDesc* desc) {
  return value_of(__func__, ACL_DT_UNDEFINED, [&] { return properties_of(desc).type; });
}

aclFormat aclGetTensorDescFormat(const aclTensorDesc* desc) {
  return value_of(__func__, ACL_FORMAT_UNDEFINED, [&] { return properties_of(desc).format; });
}

size_t aclGetTensorDescSize(const aclTensorDesc* desc) {
  return value_of<size_t>(
      __func__, 0, [&] { return byte_count(properties_of(desc).type, properties_of(desc).dims); });
}

size_t aclGetTensorDescElementCount(const aclTensorDesc* desc) {
  return value_of<size_t>(__func__, 0, [&] { return element_count(properties_of(desc).dims); });
}

size_t aclGetTensorDescNumDims(const aclTensorDesc* desc) {
  return value_of<size_t>(__func__, 0, [&] { return properties_of(desc).dims.size(); });
}

int64_t aclGetTensorDescDim(const aclTensorDesc* desc, size_t index) {
  return value_of<int64_t>(__func__, -1, [&] { return dim_of(desc, index); });
}

aclError aclGetTensorDescDimV2(const aclTensorDesc* desc, size_t index, int64_t* size) {
  return status_of(__func__, [&] { required(size, "dimSize") = dim_of(desc, index); });
}

aclTensorDesc* aclGetTensorDescByIndex(aclTensorDesc* desc, size_t index) {
  return index == 0 ? desc : nullptr;
}
void* aclGetTensorDescAddress(const aclTensorDesc*) { return nullptr; }
