#include "kernels/cpu/gemm/sparse.h"

#include <unistd.h>

#include <algorithm>

#include "core/shortcuts.h"
#include "kernels/cpu/gemm/sparse_loops.h"

namespace upslope::cpu {
namespace {

constexpr int64_t kMaxBlockRows = 200;
// Below these, the sample or the fixed costs of a chunk would take a good part of the time.
constexpr int64_t kMinMultiplyAdds = 4 << 20;
constexpr int64_t kMinK = 32;
constexpr int64_t kMinRows = 8;
// Inputs are seldom sparser than this.
constexpr double kMinDensity = 0.15;

// The sample is this many runs of a row, each of at most that many values.
constexpr int64_t kSampledRows = 24;
constexpr int64_t kSampledValues = 128;
constexpr int64_t kMaxTaps = 64;

const SparseLoops* loops_for(const TiledProblem& problem) {
  return problem.is_quantized ? sparse_byte_loops() : sparse_float_loops();
}

// As many k as fill two thirds of the L1 cache with weights.
int64_t chunk_for(const SparseLoops& loops) {
  static const int64_t cache = std::max<int64_t>(sysconf(_SC_LEVEL1_DCACHE_SIZE), 32 << 10);
  const int64_t fitting = cache * 2 / 3 / (kSparseVectors * loops.lanes * kWordBytes);
  return fitting >= kMaxSparseChunk ? kMaxSparseChunk : kMaxSparseChunk / 2;
}

// Times for one row and one k, in vector multiply-adds, as fitted on a Zen 5.
struct Costs {
  double product;  // for each vector, if no input is zero
  double chunk;    // for each vector, to load and store its sums
  double weights;  // for each vector and block of rows, to bring them into the L1 cache
  double listing;
  int64_t min_vectors;  // a narrower strip takes as long as this
};

class Sparse final : public StripMethod {
 public:
  explicit Sparse(const TiledProblem& problem)
      : loops_(*loops_for(problem)),
        problem_(problem),
        chunk_(chunk_for(loops_)),
        nr_(kSparseVectors * loops_.lanes),
        kc_(problem.is_quantized
                ? chunk_
                : k_block_size(problem, microkernels(TileOp::gemm, DType::float32))) {}

  // The share of non-zeros at which the time is `share` of the driver's.
  double density_for(double share) const {
    const Costs costs = problem_.is_quantized
                            ? Costs{1.75, 3, 5, 0.9, 8}
                            : Costs{1.1, 7.5, 1.75, 8.0 / static_cast<double>(loops_.lanes), 6};
    const int64_t vectors = ceil_div(problem_.n, loops_.lanes);
    const int64_t last = vectors % kSparseVectors;
    const auto taken = static_cast<double>(
        vectors + (last > 0 ? std::max<int64_t>(costs.min_vectors - last, 0) : 0));
    const auto rows = static_cast<double>(std::min(problem_.m, kMaxBlockRows));
    const double chunks = static_cast<double>(ceil_div(problem_.k, chunk_)) / problem_.k;
    const double budget = 1.05 * share * static_cast<double>(vectors) - costs.listing;
    return (budget / taken - costs.chunk * chunks - costs.weights / rows) / costs.product;
  }

  Sizes sizes() const override {
    return {.nr = nr_, .kc = kc_, .max_rows = kMaxBlockRows, .block_columns = nr_};
  }

  int64_t copy_bytes(int64_t m) const override {
    const int64_t k = std::min(problem_.k, kc_);
    const int64_t taps = std::min(problem_.taps, kc_ / k);
    const int64_t row = problem_.is_quantized ? (1 + 3 * taps * k) * kWordBytes
                                              : taps * (2 * ceil_div(k, chunk_) + k) * kWordBytes;
    return m * row + 3 * kAlignment;  // the lists are stored in whole vectors
  }
  int64_t buffer_bytes(int64_t m) const override { return m * nr_ * kWordBytes; }

  void copy_rows(const RowBlock& rows, const std::byte* const* table) const override {
    loops_.list_rows(rows, table, chunk_);
  }
  void multiply(const RowBlock& rows, const Strip& strip) const override {
    loops_.multiply(rows, strip, chunk_);
  }

 private:
  const SparseLoops& loops_;
  TiledProblem problem_;
  int64_t chunk_;
  int64_t nr_;
  int64_t kc_;
};

// The sample's places depend only on the shape, so an input always gets the same kernel.
class SamplingKernel final : public Kernel {
 public:
  SamplingKernel(const TiledProblem& problem, std::shared_ptr<const RowSource> rows,
                 double max_density, KernelPtr sparse, KernelPtr dense)
      : loops_(*loops_for(problem)),
        problem_(problem),
        rows_(std::move(rows)),
        max_density_(max_density),
        sparse_(std::move(sparse)),
        dense_(std::move(dense)) {
    derive_as(*dense_);
  }

  size_t scratch_bytes() const override {
    return std::max(sparse_->scratch_bytes(), dense_->scratch_bytes());
  }

  void run(const Launch& launch) const override {
    const bool has_zeros =
        !problem_.is_quantized || *launch.inputs[kQuantizedXZero].host<uint8_t>() == 0;
    (has_zeros && is_sparse(launch.inputs[0].host()) ? sparse_ : dense_)->run(launch);
  }

 private:
  bool is_sparse(const std::byte* input) const {
    const int64_t length = std::min(problem_.k, kSampledValues);
    const int64_t values = length * (problem_.is_quantized ? kWordBytes : 1);
    const auto limit = static_cast<int64_t>(max_density_ * kSampledRows * values);
    int64_t found = 0;
    for (int64_t i = 0; i < kSampledRows; ++i) {
      // The golden ratio's multiples spread evenly, and do not fall in step with an image's lines.
      const uint64_t place = (i + 1) * uint64_t{0x9E3779B9} & UINT32_MAX;
      const auto [group, row] =
          std::div(even_start(problem_.groups * problem_.m, int64_t{1} << 32, place), problem_.m);
      const std::byte* taps[kMaxTaps];
      rows_->find_rows(input, nullptr, group, row, 1, taps);
      const int64_t start = (problem_.k - length) * i / (kSampledRows - 1);
      found += loops_.count_nonzeros(taps[i % problem_.taps] + start * kWordBytes, length);
      // Most dense inputs have no zeros at all.
      if (found > limit || (i == 3 && found == 4 * values)) return false;
    }
    return true;
  }

  const SparseLoops& loops_;
  TiledProblem problem_;
  std::shared_ptr<const RowSource> rows_;
  double max_density_;
  KernelPtr sparse_;
  KernelPtr dense_;
};

}  // namespace

KernelPtr skipping_zeros(const TiledProblem& problem, std::shared_ptr<const RowSource> rows,
                         const Epilogue& epilogue, KernelPtr dense, double share) {
  if (!is_enabled(Shortcut::skip_zeros) || loops_for(problem) == nullptr ||
      problem.k * (problem.is_quantized ? 2 : 1) < kMinK || problem.m < kMinRows ||
      problem.taps > kMaxTaps ||
      problem.groups * problem.m * problem.n * problem.taps * problem.k < kMinMultiplyAdds) {
    return dense;
  }
  auto method = std::make_unique<Sparse>(problem);
  const double max_density = method->density_for(share);
  if (max_density < kMinDensity) return dense;
  KernelPtr sparse = prepare_strips(problem, rows, epilogue, std::move(method));
  return std::make_unique<SamplingKernel>(problem, std::move(rows), max_density, std::move(sparse),
                                          std::move(dense));
}

}  // namespace upslope::cpu
