#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <thread>

#include "acl/acl.h"
#include "compiler/passes.h"
#include "graph/builder.h"
#include "graph/om_file.h"
#include "upslope/upslope.h"

namespace upslope {
namespace {

#define EXPECT_OK(call) EXPECT_EQ(call, ACL_SUCCESS) << aclGetRecentErrMsg()

struct Buffer {
  explicit Buffer(size_t count) : host(count), bytes(count * sizeof(float)) {
    EXPECT_OK(aclrtMalloc(&device, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
    EXPECT_OK(aclmdlAddDatasetBuffer(dataset, aclCreateDataBuffer(device, bytes)));
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() {
    EXPECT_OK(aclDestroyDataBuffer(aclmdlGetDatasetBuffer(dataset, 0)));
    EXPECT_OK(aclmdlDestroyDataset(dataset));
    EXPECT_OK(aclrtFree(device));
  }

  std::vector<float> host;
  size_t bytes;
  void* device = nullptr;
  aclmdlDataset* dataset = aclmdlCreateDataset();
};

int64_t resident_bytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * getpagesize();
}

class Acl : public testing::Test {
 protected:
  void SetUp() override { EXPECT_OK(aclrtSetDevice(0)); }
  void TearDown() override {
    EXPECT_OK(aclrtResetDevice(0));
    std::filesystem::remove(path_);
  }

  // Each element of the model's result is the sum of a row of its square input, plus 1.
  void write_model(int64_t side) const {
    GraphBuilder builder;
    const Tensor x = builder.add_input("x", {DType::float32, {side, side}});
    builder.add_output("y", matmul(x, ones({side, side}, DType::float32)) + 1);
    write_om(optimize(builder.finish()), path_);
  }

  uint32_t load() const {
    uint32_t id = 0;
    EXPECT_OK(aclmdlLoadFromFile(path_.c_str(), &id));
    return id;
  }

  const Path path_ = Path(testing::TempDir()) / fmt::format("upslope_acl_{}.om", getpid());
};

void run_on_own_stream(uint32_t model, int side, int thread) {
  aclrtContext context = nullptr;
  aclrtStream stream = nullptr;
  EXPECT_OK(aclrtCreateContext(&context, 0));
  EXPECT_OK(aclrtCreateStream(&stream));
  Buffer in(static_cast<size_t>(side) * side);
  Buffer out(in.host.size());
  for (int round = 0; round < 40; ++round) {
    const auto value = static_cast<float>(thread * 100 + round);
    std::ranges::fill(in.host, value);
    EXPECT_OK(aclrtMemcpyAsync(in.device, in.bytes, in.host.data(), in.bytes,
                               ACL_MEMCPY_HOST_TO_DEVICE, stream));
    if (round % 2 == 0) {
      EXPECT_OK(aclmdlExecuteAsync(model, in.dataset, out.dataset, stream));
    } else {
      EXPECT_OK(aclrtSynchronizeStream(stream));
      EXPECT_OK(aclmdlExecute(model, in.dataset, out.dataset));
    }
    EXPECT_OK(aclrtMemcpyAsync(out.host.data(), out.bytes, out.device, out.bytes,
                               ACL_MEMCPY_DEVICE_TO_HOST, stream));
    EXPECT_OK(aclrtSynchronizeStream(stream));
    EXPECT_EQ(std::ranges::count(out.host, value * side + 1), side * side);
  }
  EXPECT_OK(aclrtDestroyStream(stream));
  EXPECT_OK(aclrtDestroyContext(context));
}

TEST_F(Acl, EightThreadsShareAModel) {
  constexpr int kSide = 160;  // large enough for the thread pool
  write_model(kSide);
  const uint32_t model = load();
  std::vector<std::jthread> threads(8);
  for (int i = 0; i < 8; ++i) threads[i] = std::jthread(run_on_own_stream, model, kSide, i);
  threads.clear();
  EXPECT_OK(aclmdlUnload(model));
}

TEST_F(Acl, MemoryStaysFlat) {
  write_model(16);
  const Buffer in(256);
  const Buffer out(256);
  const auto cycle = [&](int loads) {
    for (int i = 0; i < loads; ++i) {
      const uint32_t model = load();
      for (int run = 0; run < 50; ++run) {
        EXPECT_OK(aclmdlExecute(model, in.dataset, out.dataset));
      }
      for (int run = 0; run < 50; ++run) {
        EXPECT_OK(aclmdlExecuteAsync(model, in.dataset, out.dataset, nullptr));
      }
      EXPECT_OK(aclrtSynchronizeDevice());
      EXPECT_OK(aclmdlUnload(model));
    }
  };
  cycle(100);
  const int64_t before = resident_bytes();
  cycle(1000);
  RecordProperty("growth", static_cast<int>(resident_bytes() - before));
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)  // they keep freed memory
  EXPECT_LT(resident_bytes() - before, 512 << 10);
#endif
}

}  // namespace
}  // namespace upslope
