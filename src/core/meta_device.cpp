#include "core/meta_device.h"

#include "core/error.h"

namespace upslope {
namespace {

class MetaStream final : public Stream {
 public:
  void synchronize() override {}
  void wait_for(Stream&) override {}
  void write(Address, const void*, size_t) override {}
  void copy(Address, Address, size_t) override {}
  void read(void*, Address, size_t) override {
    fail(
        "a tensor on the device 'meta' has no values; make it on another device, or give its "
        "module to_empty() or load_state_dict(assign=True)");
  }
};

class MetaDevice final : public Device {
 public:
  std::string name() const override { return "meta"; }
  std::string hardware() const override { return "none"; }
  size_t memory_bytes() const override { return 0; }
  void* allocate(size_t) override { return nullptr; }
  void release(void*) noexcept override {}
  Stream& default_stream() override { return stream_; }
  std::unique_ptr<Stream> new_stream() override { return std::make_unique<MetaStream>(); }

 private:
  MetaStream stream_;
};

}  // namespace

Device& meta_device() {
  static auto* device = new MetaDevice;  // tensors may be freed during exit
  return *device;
}

}  // namespace upslope
