#include "core/tensor.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "core/jit_tracer.h"

namespace upslope {
namespace {

// Whether the tensor's sizes may be symbolic. Reading those as numbers throws, or tells jit.
bool has_symbols(const Tensor& tensor) { return is_traced(tensor) || jit_tracer() != nullptr; }

}  // namespace

void Tensor::throw_undefined() { fail("the tensor is undefined: it was never given a value"); }

void Tensor::become_number(const void* value, DType dtype) {
  *this = allocate_tensor({dtype, {}, {}});
  std::memcpy(impl_->storage->address().host(), value, item_size(dtype));
  impl_->is_number = true;
  impl_->storage->is_independent.store(true, std::memory_order_relaxed);
}

DType Tensor::dtype() const { return impl().layout.dtype; }
int64_t Tensor::rank() const { return impl().layout.rank(); }

std::string Tensor::device() const { return device_of(*this).name(); }

Shape Tensor::shape() const {
  if (JitTracer* jit = jit_tracer()) return jit->shape_of(*this);
  Shape shape;
  for (const int64_t code : impl().layout.sizes) shape.push_back(DimCode::to_dim(code));
  return shape;
}

Dim Tensor::dim(int64_t axis) const {
  axis = wrap_axis("size", axis, rank());
  return jit_tracer() != nullptr ? shape()[axis] : DimCode::to_dim(impl().layout.sizes[axis]);
}

const Ints& Tensor::sizes() const {
  if (has_symbols(*this)) to_sizes(shape());
  return impl().layout.sizes;
}

int64_t Tensor::numel() const {
  return has_symbols(*this) ? product(shape()).number() : impl().layout.count();
}

const Ints& Tensor::strides() const { return layout_of(*this).strides; }
bool Tensor::is_contiguous() const { return current_layout(*this).is_contiguous(); }

const void* Tensor::typed_data(DType wanted) const {
  if (wanted != dtype()) fail("data: the tensor holds {}, not {}", dtype(), wanted);
  if (!is_cpu(device_of(*this)))
    fail("data: the tensor is on {}; move it to the cpu first", device());
  return address_of(*this).host();
}

TensorType type_of(const Tensor& tensor) { return {tensor.dtype(), tensor.shape()}; }

const Layout& current_layout(const Tensor& tensor) {
  if (is_traced(tensor))
    fail("a tensor's value is needed, which is not known until the model runs");
  return tensor.impl().layout;
}

const Layout& layout_of(const Tensor& tensor) {
  if (jit_tracer() != nullptr) tensor.sizes();
  return current_layout(tensor);
}

Address address_of(const Tensor& tensor) {
  current_layout(tensor);
  if (JitTracer* jit = jit_tracer()) jit->note_read(tensor);
  return tensor.impl().storage->address() + tensor.impl().offset;
}

Tensor tensor_over(std::shared_ptr<Storage> storage, Layout layout, int64_t offset) {
  auto impl = std::make_shared<TensorImpl>();
  impl->layout = std::move(layout);
  impl->storage = std::move(storage);
  impl->offset = offset;
  Tensor tensor(std::move(impl));
  if (JitTracer* jit = jit_tracer()) jit->note_new(tensor);
  return tensor;
}

Tensor allocate_tensor(Layout layout, Device& device) {
  auto storage = std::make_shared<Storage>(device, layout.bytes());
  return tensor_over(std::move(storage), std::move(layout));
}

Tensor alias_of(const Tensor& tensor) {
  const TensorImpl& impl = tensor.impl();
  Tensor alias = is_traced(tensor) ? traced_tensor(type_of(tensor), impl.trace, impl.value)
                                   : tensor_over(impl.storage, impl.layout, impl.offset);
  alias.impl().is_number = impl.is_number;
  if (impl.stands_for) {
    alias.impl().stands_for = impl.stands_for;
    alias.impl().storage = impl.storage;
  }
  if (JitTracer* jit = jit_tracer()) jit->note_alias(alias, tensor.shared_impl());
  return alias;
}

void set_base(const Tensor& view, const Tensor& source) {
  TensorImpl& impl = view.impl();
  impl.base = source.impl().base ? source.impl().base : source.shared_impl();
  impl.recorded_writes = impl.base->recorded_writes;
  impl.view_origin = source.impl().view_origin;
}

Tensor borrow_tensor(const void* first, Layout layout, std::shared_ptr<const void> owner,
                     Device& device) {
  check_sizes(layout.sizes);
  const auto [before, after] = extent_of(layout);
  auto storage = std::make_shared<Storage>(static_cast<const std::byte*>(first) - before,
                                           before + after, std::move(owner), device);
  return tensor_over(std::move(storage), std::move(layout), before);
}

Tensor traced_tensor(const TensorType& type, uint64_t trace, int32_t value) {
  auto impl = std::make_shared<TensorImpl>();
  impl->layout.dtype = type.dtype;
  for (const Dim dim : type.shape) impl->layout.sizes.push_back(DimCode::of(dim));
  impl->trace = trace;
  impl->value = value;
  return Tensor(std::move(impl));
}

void transfer(Device& target, Address to, Device& source, Address from, size_t bytes) {
  if (bytes == 0) return;
  if (&target == &source) return target.default_stream().copy(to, from, bytes);
  if (is_cpu(source)) return target.default_stream().write(to, from.host(), bytes);
  if (is_cpu(target)) return source.default_stream().read(to.host(), from, bytes);
  const Storage between(cpu_device(), bytes);
  transfer(cpu_device(), between.address(), source, from, bytes);
  transfer(target, to, cpu_device(), between.address(), bytes);
}

Tensor mirror_on(Device& device, const Tensor& tensor) {
  if (&device_of(tensor) == &device) return tensor;
  if (JitTracer* jit = jit_tracer()) return jit->copy_to(device, tensor);
  const auto [before, after] = extent_of(layout_of(tensor));
  auto storage = std::make_shared<Storage>(device, before + after);
  transfer(device, storage->address(), device_of(tensor), address_of(tensor) + -before,
           storage->bytes());
  storage->is_independent = tensor.impl().storage->is_independent.load();
  return tensor_over(std::move(storage), layout_of(tensor), before);
}

std::span<std::byte> bytes_of(const Tensor& tensor) {
  if (!tensor.is_contiguous() || !is_cpu(device_of(tensor)))
    fail("a contiguous tensor on the cpu is needed");
  return {address_of(tensor).host(), layout_of(tensor).bytes()};
}

Tensor empty(const Ints& sizes, DType dtype) {
  return allocate_tensor(contiguous_layout(dtype, sizes));
}

Tensor from_bytes(std::span<const std::byte> bytes, const Ints& sizes, DType dtype) {
  Layout layout = contiguous_layout(dtype, sizes);
  if (bytes.size() != layout.bytes()) {
    fail("{} {} takes {} bytes, but the data has {}", dtype, sizes, layout.bytes(), bytes.size());
  }
  Tensor result = allocate_tensor(std::move(layout));
  std::ranges::copy(bytes, bytes_of(result).begin());
  return result;
}

Tensor Tensor::detach() const { return alias_of(*this); }

}  // namespace upslope
