// What aclmdlExecute adds to the runtime's own call, on a model that takes next to no time.
#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "acl/acl.h"
#include "compiler/passes.h"
#include "core/error.h"
#include "graph/builder.h"
#include "graph/om_file.h"
#include "runtime/executable.h"
#include "upslope/upslope.h"

namespace upslope {
namespace {

constexpr int64_t kCount = 64;
constexpr size_t kBytes = kCount * sizeof(float);

void check(aclError code) {
  if (code != ACL_SUCCESS) fail("{}", aclGetRecentErrMsg());
}

aclmdlDataset* dataset_with(void** memory) {
  check(aclrtMalloc(memory, kBytes, ACL_MEM_MALLOC_HUGE_FIRST));
  aclmdlDataset* dataset = aclmdlCreateDataset();
  check(aclmdlAddDatasetBuffer(dataset, aclCreateDataBuffer(*memory, kBytes)));
  return dataset;
}

template <typename Call>
double microseconds_of(const Call& call) {
  constexpr int kCalls = 20000;
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kCalls; ++i) call();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
             .count() /
         kCalls;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

Graph small_graph() {
  GraphBuilder builder;
  builder.add_output("y", builder.add_input("x", {DType::float32, {kCount}}) * 2);
  return optimize(builder.finish());
}

void measure() {
  const Path path = std::filesystem::temp_directory_path() / fmt::format("upslope_{}.om", getpid());
  write_om(small_graph(), path);
  const Executable executable(read_om(map_file(path)), cpu_device(), 0);
  uint32_t model = 0;
  check(aclrtSetDevice(0));
  check(aclmdlLoadFromFile(path.c_str(), &model));
  std::filesystem::remove(path);

  const Tensor x = arange(Dim(kCount), DType::float32);
  const Tensor y = zeros({kCount}, DType::float32);
  const TensorType type = type_of(x);
  const auto plan = executable.plan_for({&type, 1});
  const Address from = address_of(x);
  const Address to = address_of(y);
  const auto run_directly = [&] { executable.run(*plan, {&from, 1}, {&to, 1}); };

  void* source = nullptr;
  void* result = nullptr;
  const aclmdlDataset* inputs = dataset_with(&source);
  aclmdlDataset* outputs = dataset_with(&result);
  check(aclrtMemcpy(source, kBytes, from.host(), kBytes, ACL_MEMCPY_HOST_TO_DEVICE));
  const auto run_through_acl = [&] { check(aclmdlExecute(model, inputs, outputs)); };

  run_directly();
  run_through_acl();
  std::vector<std::byte> copy(kBytes);
  check(aclrtMemcpy(copy.data(), kBytes, result, kBytes, ACL_MEMCPY_DEVICE_TO_HOST));
  if (!std::equal(copy.begin(), copy.end(), to.host())) fail("the outputs differ");

  std::vector<double> direct;
  std::vector<double> through_acl;
  for (int round = 0; round < 15; ++round) {
    direct.push_back(microseconds_of(run_directly));
    through_acl.push_back(microseconds_of(run_through_acl));
  }
  fmt::print(
      "aclmdlExecute takes {:.2f} us, and the runtime's own call {:.2f} us: {:.2f} us more.\n",
      median(through_acl), median(direct), median(through_acl) - median(direct));
}

}  // namespace
}  // namespace upslope

int main() try { upslope::measure(); } catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
