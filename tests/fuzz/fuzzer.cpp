// libFuzzer's entry. UPSLOPE_FUZZ names the target.
#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "fuzz/mutations.h"
#include "fuzz/targets.h"

namespace {

std::string target() {
  const char* name = std::getenv("UPSLOPE_FUZZ");
  return name != nullptr ? name : "om";
}

std::string mutant_of(std::string_view input, unsigned seed) {
  if (target() == "onnx") return upslope::fuzz::mutate_protobuf(input, seed);
  try {
    return target() == "om" ? upslope::fuzz::mutate_om(input, seed) : "";
  } catch (const upslope::Error&) {
    return "";
  }
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {

// A model may ask for more memory than there is, which must be an error.
const char* __asan_default_options() {
  return "allocator_may_return_null=1:max_allocation_size_mb=1024";
}

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  const std::string mutant =
      seed % 4 == 0 ? "" : mutant_of({reinterpret_cast<const char*>(data), size}, seed);
  if (mutant.empty() || mutant.size() > max_size) return LLVMFuzzerMutate(data, size, max_size);
  std::ranges::copy(mutant, data);
  return mutant.size();
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  upslope::fuzz::run_target(target(), {reinterpret_cast<const char*>(data), size});
  return 0;
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
