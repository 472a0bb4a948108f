#pragma once

#include <string>
#include <vector>

#include "kernels/gpu/cuda/api.h"

namespace upslope::gpu::cuda {

// An NVRTC, and what it makes for one GPU: a cubin, or PTX for the driver to finish.
class Compiler {
 public:
  // Chooses among the machine's NVRTCs, or throws why none suits. `architecture` is the number in
  // sm_90. Versions are written as the driver writes them: 12040 is 12.4.
  static Compiler for_gpu(int architecture, int driver_version);

  int major_version() const { return version_ / 1000; }
  // All that affects a compiled kernel besides its source.
  std::string identity() const;
  std::string compile(const std::string& source) const;

 private:
  explicit Compiler(const std::string& file);

  // Sets the target. Throws if the driver could load nothing that this NVRTC makes for the GPU.
  void aim_at(int architecture, int driver_version);
  std::vector<std::string> options() const;

  Nvrtc nvrtc_;
  int version_ = 0;
  int target_ = 0;
  bool makes_ptx_ = false;
};

}  // namespace upslope::gpu::cuda
