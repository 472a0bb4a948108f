#include "bindings/arrays.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include <algorithm>

#include "autograd/saved_tensor.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/meta_device.h"
#include "core/tensor.h"
#include "kernels/gpu/cuda/sharing.h"
#include "ops/dispatch/call.h"
#include "upslope/ops.h"

namespace upslope::python {
namespace {

nb::dlpack::dtype to_dlpack(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  Code code = is_unsigned(dtype) ? Code::UInt : Code::Int;
  if (is_floating(dtype)) code = dtype == DType::bfloat16 ? Code::Bfloat : Code::Float;
  if (dtype == DType::boolean) code = Code::Bool;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * item_size(dtype)), 1};
}

Device& device_named_by(int type, int number) {
  if (type == nb::device::cpu::value) return cpu_device();
  if (type != nb::device::cuda::value)
    fail("the array is neither in host memory nor on a CUDA device; move it to the CPU first");
  return find_device(fmt::format("cuda:{}", number));
}

// Keeps another library's array alive. That library may reuse a GPU's memory as soon as it has it
// back, on any of its streams, so our work must be done by then.
template <typename Array>
std::shared_ptr<Array> hold(const Array& array, Device& device) {
  if (is_cpu(device)) return std::make_shared<Array>(array);
  return {new Array(array), [&device](const Array* held) {
            gpu::cuda::finish_quietly(device);
            delete held;
          }};
}

// Given our stream, the owner makes it wait for the work that writes the array. A bare capsule
// cannot be asked, and PyTorch refuses for a parameter, or for a device that is not its current
// one.
void wait_for_owner(nb::handle array, Device& device) {
  try {
    array.attr("__dlpack__")(nb::arg("stream") = gpu::cuda::default_stream_of(device));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    gpu::cuda::take_back(device, gpu::cuda::kUnknownStream);
  }
}

template <typename Array>
Tensor try_to_borrow_as(nb::handle object) {
  Array array;
  if (!nb::try_cast(object, array, /*convert=*/false) || !array.is_valid()) return {};
  Device& device = device_named_by(array.device_type(), array.device_id());
  if (!is_cpu(device)) wait_for_owner(object, device);
  for (int number = 0; number < kDTypeCount; ++number) {
    const auto dtype = static_cast<DType>(number);
    if (to_dlpack(dtype) != array.dtype()) continue;
    if (reinterpret_cast<uintptr_t>(array.data()) % item_size(dtype) != 0) break;
    Layout layout{dtype, Ints(array.shape_ptr(), array.shape_ptr() + array.ndim()),
                  Ints(array.stride_ptr(), array.stride_ptr() + array.ndim())};
    return borrow_tensor(array.data(), std::move(layout), hold(array, device), device);
  }
  return {};
}

// Undefined if the array cannot be used where it lies.
Tensor try_to_borrow(nb::handle object) {
  if (Tensor tensor = try_to_borrow_as<nb::ndarray<>>(object); tensor.defined()) return tensor;
  Tensor tensor = try_to_borrow_as<nb::ndarray<nb::ro>>(object);
  if (tensor.defined()) tensor.impl().storage->is_read_only = true;
  return tensor;
}

// The CUDA stream on which another library reads an array, unless that needs no ordering.
using Consumer = std::optional<uintptr_t>;

// Keeps a storage alive for an array.
class Export {
 public:
  Export(std::shared_ptr<Storage> storage, bool is_writable, Consumer consumer)
      : storage_(std::move(storage)), writers_(is_writable ? 1 : 0), consumer_(consumer) {
    if (consumer_) gpu::cuda::hand_over(storage_->device(), *consumer_);
    storage_->writable_exports += writers_;
    if (is_writable) storage_->is_independent = false;
  }
  Export(const Export&) = delete;
  Export& operator=(const Export&) = delete;
  ~Export() {
    storage_->writable_exports -= writers_;
    if (consumer_) gpu::cuda::take_back(storage_->device(), *consumer_);
  }

 private:
  std::shared_ptr<Storage> storage_;
  int writers_;
  Consumer consumer_;
};

// DLPack's number for the kind of device, and the device's own.
std::pair<int, int> dlpack_numbers(const Tensor& tensor) {
  if (is_cpu(device_of(tensor))) return {nb::device::cpu::value, 0};
  if (is_meta(tensor))
    throw nb::buffer_error("a tensor on the device 'meta' has no memory to share");
  const std::string name = tensor.device();  // such as "cuda:1"
  return {name.starts_with("cuda") ? nb::device::cuda::value : nb::device::opencl::value,
          std::stoi(name.substr(name.find(':') + 1))};
}

// DLPack's `stream` is -1 for no ordering. PyTorch has also passed 0 for the legacy default stream.
Consumer consumer_of(nb::handle stream) {
  const auto number = stream.is_none() ? 0 : nb::cast<intptr_t>(stream);
  if (number == -1) return std::nullopt;
  return number == 0 ? gpu::cuda::kLegacyStream : static_cast<uintptr_t>(number);
}

template <typename Array>
nb::object export_array(const Tensor& tensor, Consumer consumer = std::nullopt) {
  const auto [kind, number] = dlpack_numbers(tensor);
  const Layout& layout = layout_of(tensor);
  const SmallVector<size_t, 5> sizes(layout.sizes.begin(), layout.sizes.end());
  const nb::capsule owner(new Export(tensor.impl().storage, !Array::ReadOnly, consumer),
                          [](void* held) noexcept { delete static_cast<Export*>(held); });
  return Array(address_of(tensor).host(), sizes.size(), sizes.data(), owner, layout.strides.data(),
               to_dlpack(layout.dtype), kind, number)
      .cast();
}

// A write from outside would change what backward reads, and leave no trace. What was saved with
// later writes allowed is copied now, as it would be before a write.
bool can_share_writable(const Tensor& tensor) {
  autograd::take_snapshots(tensor.impl().storage);
  return tensor.impl().storage->saves == 0 && !tensor.impl().storage->is_read_only;
}

// Only a subclass of ndarray can have a mask. Lists may be long, so their numbers go by quickly.
void refuse_masked_elements(nb::handle object) {
  // Not set in its declaration, whose lock would be held while the import gives up the GIL.
  static nb::handle ndarray;
  if (!ndarray) ndarray = nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
  PyObject* const raw = object.ptr();
  if (PyFloat_CheckExact(raw) || PyLong_CheckExact(raw) || object.type().is(ndarray)) return;
  if (PyList_Check(raw) || PyTuple_Check(raw)) {
    for (const nb::handle item : object) refuse_masked_elements(item);
  } else if (nb::isinstance(object, ndarray) &&
             nb::bool_(nb::module_::import_("numpy.ma").attr("is_masked")(object))) {
    fail("the array has masked elements, and a tensor has no mask; call filled(value) on it first");
  }
}

// For ml_dtypes' types of 8 bits and fewer, the type that a model takes in their place.
std::string carrier_of(const std::string& name) {
  if (name == "int4" || name == "int2") return "int8";
  if (name == "uint4" || name == "uint2") return "uint8";
  return name.starts_with("float8_") || name.starts_with("float4_") ? "float32" : name;
}

Tensor convert_with_numpy(nb::handle object) {
  // Once NumPy has taken a list, it is known not to hold itself. __array__ may give a mask too.
  const nb::object array = nb::module_::import_("numpy").attr("asanyarray")(object);
  const std::string name = carrier_of(nb::cast<std::string>(array.attr("dtype").attr("name")));
  const std::optional<DType> dtype = parse_dtype(name);
  if (!dtype) {
    fail("an array of numbers is needed, not {}",
         name == "object" ? type_name_of(object) : "one of " + name);
  }
  for (const nb::handle source : {object, nb::handle(array)}) refuse_masked_elements(source);
  const bool is_bfloat = *dtype == DType::bfloat16;
  const Tensor copy = try_to_borrow(array.attr("astype")(is_bfloat ? "float32" : name));
  return is_bfloat ? cast(copy, DType::bfloat16) : copy;
}

}  // namespace

Tensor borrow_array(nb::handle object) {
  if (const Tensor* tensor = find_tensor(object)) return tensor->detach();
  if (Tensor tensor = try_to_borrow(object); tensor.defined()) {
    refuse_masked_elements(object);
    return tensor;
  }

  try {
    return convert_with_numpy(object);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_MemoryError)) throw;
    fail_out_of_memory("cannot copy the array: {}", nb::str(error.value()).c_str());
  }
}

nb::object to_numpy(const Tensor& tensor, bool writable) {
  // A write to a copy, or one that an export does not see, would be lost.
  if (is_traced(tensor)) {
    const Tensor data = known(tensor);
    layout_of(data);
    const TracerScope untraced(nullptr);
    return to_numpy(data, false);
  }
  if (!is_cpu(device_of(tensor))) return to_numpy(to_device(tensor.detach(), "cpu"), false);
  if (tensor.dtype() == DType::bfloat16) return to_numpy(cast(tensor.detach(), DType::float32));
  return writable && can_share_writable(tensor)
             ? export_array<nb::ndarray<nb::numpy>>(tensor)
             : export_array<nb::ndarray<nb::numpy, nb::ro>>(tensor);
}

nb::object to_numpy_as(const Tensor& tensor, nb::handle dtype, std::optional<bool> copy) {
  const nb::object values = to_numpy(tensor);
  nb::object array =
      nb::module_::import_("numpy").attr(copy == true ? "array" : "asarray")(values, dtype);
  if (copy == false &&
      (!array.is(values) || !is_cpu(device_of(tensor)) || tensor.dtype() == DType::bfloat16)) {
    throw nb::value_error(
        fmt::format(
            "a {} tensor on {} cannot be seen as a {} array without a copy; leave out copy=False",
            tensor.dtype(), tensor.device(),
            nb::cast<std::string>(array.attr("dtype").attr("name")))
            .c_str());
  }
  return array;
}

nb::tuple dlpack_device(const Tensor& tensor) {
  const auto [kind, number] = dlpack_numbers(tensor);
  return nb::make_tuple(kind, number);
}

// Consumers ignore DLPack's read-only flag, and PyTorch aborts on a negative stride.
nb::object to_dlpack_capsule(const Tensor& tensor, const nb::kwargs& options) {
  const nb::object copy = options.attr("pop")("copy", nb::none());
  const nb::object target = options.attr("pop")("dl_device", nb::none());
  const nb::tuple own = dlpack_device(tensor);
  const nb::tuple wanted = target.is_none() ? own : nb::tuple(target);
  const bool stays_on_cuda =
      dlpack_numbers(tensor).first == nb::device::cuda::value && wanted.equal(own);
  if (!stays_on_cuda && !wanted.equal(nb::make_tuple(nb::device::cpu::value, 0))) {
    throw nb::buffer_error(
        "a tensor can be shared only in host memory, or on its own CUDA device; call cpu() first, "
        "or ask for the CPU");
  }
  const Consumer consumer =
      stays_on_cuda ? consumer_of(options.attr("pop")("stream", nb::none())) : std::nullopt;
  const bool needs_copy =
      !wanted.equal(own) || !can_share_writable(tensor) ||
      std::ranges::any_of(tensor.strides(), [](int64_t stride) { return stride < 0; });
  if (needs_copy && !copy.is_none() && !nb::bool_(copy)) {
    throw nb::buffer_error(
        "the tensor is on a GPU, saved for backward, read-only or reversed, so it can only be "
        "copied");
  }
  const Tensor shared =
      needs_copy || nb::bool_(copy)
          ? clone(stays_on_cuda ? tensor.detach() : to_device(tensor.detach(), "cpu"))
          : tensor;
  return export_array<nb::ndarray<nb::array_api>>(shared, consumer).attr("__dlpack__")(**options);
}

}  // namespace upslope::python
