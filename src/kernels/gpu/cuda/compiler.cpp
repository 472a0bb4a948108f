#include "kernels/gpu/cuda/compiler.h"

#include <algorithm>
#include <memory>
#include <optional>

#include "kernels/gpu/cuda/toolkit.h"
#include "kernels/gpu/prelude.h"

namespace upslope::gpu::cuda {
namespace {

constexpr int kTuring = 75;      // the oldest architecture that CUDA 13 supports
constexpr int kBlackwell = 100;  // the first that needs a driver for CUDA 12 or later

std::string dotted(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

std::string advice_for(int architecture, int driver_version) {
  if (driver_version < 11000 || (driver_version < 12000 && architecture >= kBlackwell))
    return "update NVIDIA's driver";
  if (driver_version < 12000) return "run `pip install nvidia-cuda-nvrtc-cu11`";
  return architecture < kTuring || driver_version < 13000
             ? "run `pip install 'upslope[cuda]'`, which has CUDA 12's"
             : "run `pip install 'upslope[cuda]'`, or install the CUDA toolkit";
}

}  // namespace

Compiler::Compiler(const std::string& file) : nvrtc_{Library(file)} {
  int major = 0;
  int minor = 0;
  nvrtc_.nvrtcVersion(&major, &minor);
  version_ = 1000 * major + 10 * minor;
  // NVRTC asks the loader for its builtins by name alone, which finds them once they are loaded.
  const std::string builtins = "libnvrtc-builtins.so." + dotted(version_);
  const Path beside = nvrtc_.library.folder() / builtins;
  const Library loaded(exists(beside) ? beside.string() : builtins);
}

// A cubin runs under any driver of its major release, on any later GPU of its generation. PTX runs
// on every later GPU, but needs a driver that is at least as new as its compiler.
void Compiler::aim_at(int architecture, int driver_version) {
  const auto refuse_driver = [&] {
    fail("NVRTC {} is newer than the driver, which is for CUDA {}", dotted(version_),
         dotted(driver_version));
  };
  if (major_version() > driver_version / 1000) refuse_driver();
  int count = 0;
  nvrtc_.nvrtcGetNumSupportedArchs(&count);
  std::vector<int> supported(count);
  nvrtc_.nvrtcGetSupportedArchs(supported.data());
  std::erase_if(supported, [&](int each) { return each > architecture; });
  if (supported.empty()) fail("NVRTC {} no longer supports sm_{}", dotted(version_), architecture);
  target_ = std::ranges::max(supported);
  makes_ptx_ = target_ != architecture && version_ <= driver_version;
  if (!makes_ptx_ && target_ / 10 != architecture / 10) refuse_driver();
}

Compiler Compiler::for_gpu(int architecture, int driver_version) {
  std::optional<Compiler> inexact;
  std::vector<std::string> reasons;
  for (const std::string& file :
       find_libraries({"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"})) {
    try {
      Compiler compiler(file);
      compiler.aim_at(architecture, driver_version);
      if (compiler.target_ == architecture) return compiler;
      if (!inexact) inexact = compiler;
    } catch (const Error& error) {
      // A bare name that the loader does not know was only a guess.
      const std::string reason = error.what();
      if (!reason.starts_with("libnvrtc.so") && std::ranges::count(reasons, reason) == 0)
        reasons.push_back(reason);
    }
  }
  if (inexact) return *inexact;
  fail("{}; {}",
       reasons.empty() ? "NVIDIA's compiler, NVRTC, was not found"
                       : fmt::format("no compiler suits it ({})", join(reasons, "; ")),
       advice_for(architecture, driver_version));
}

// A multiply and an add become an FMA only where the source calls fma(), as on the CPU.
std::vector<std::string> Compiler::options() const {
  return {fmt::format("--gpu-architecture={}_{}", makes_ptx_ ? "compute" : "sm", target_),
          "--fmad=false", "-w"};
}

std::string Compiler::identity() const {
  return fmt::format("NVRTC {} {} {}", dotted(version_), join(options(), " "), cuda_prelude());
}

std::string Compiler::compile(const std::string& source) const {
  void* program = nullptr;
  if (const int status = nvrtc_.nvrtcCreateProgram(&program, (cuda_prelude() + source).c_str(),
                                                   "kernel.cu", 0, nullptr, nullptr);
      status != 0) {
    fail("NVRTC {} cannot start: error {}", dotted(version_), status);
  }
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, nvrtc_.nvrtcDestroyProgram);
  const auto fetch = [&](auto* get_size, auto* get) {
    size_t size = 0;
    get_size(program, &size);
    std::string text(size, '\0');
    get(program, text.data());
    return text;
  };
  const std::vector<std::string> texts = options();
  std::vector<const char*> words(texts.size());
  std::ranges::transform(texts, words.begin(), &std::string::c_str);
  if (nvrtc_.nvrtcCompileProgram(program, static_cast<int>(words.size()), words.data()) != 0) {
    fail("NVRTC {} cannot compile a kernel for sm_{}: {}", dotted(version_), target_,
         fetch(nvrtc_.nvrtcGetProgramLogSize, nvrtc_.nvrtcGetProgramLog).c_str());
  }
  return makes_ptx_ ? fetch(nvrtc_.nvrtcGetPTXSize, nvrtc_.nvrtcGetPTX)
                    : fetch(nvrtc_.nvrtcGetCUBINSize, nvrtc_.nvrtcGetCUBIN);
}

}  // namespace upslope::gpu::cuda
