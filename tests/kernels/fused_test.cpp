// The fused kernel on each instruction set, against its steps run one by one. The problems are wide
// enough to run a native loop out of registers.
#include "kernels/cpu/fused/fused.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <deque>
#include <random>

#include "kernels/cpu/simd/targets.h"
#include "ops/elementwise/elementwise.h"
#include "ops/elementwise/selection.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

using enum ScalarOp;

// A copy of a contiguous tensor that ends where a page does. Touching the next one is a crash.
class Fenced {
 public:
  explicit Fenced(const Tensor& tensor)
      : bytes_(layout_of(tensor).bytes()), usable_(round_up(bytes_, getpagesize())) {
    pages_ = static_cast<std::byte*>(
        mmap(nullptr, 2 * usable_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(pages_, usable_, PROT_READ | PROT_WRITE);
    std::memcpy(data(), address_of(tensor).host(), bytes_);
  }
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;
  ~Fenced() { munmap(pages_, 2 * usable_); }

  std::byte* data() const { return pages_ + usable_ - bytes_; }
  void copy_to(const Tensor& tensor) const {
    std::memcpy(address_of(tensor).host(), data(), bytes_);
  }

 private:
  size_t bytes_;
  size_t usable_;
  std::byte* pages_;
};

class Fused : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { cpu::select_target(GetParam()); }
  void TearDown() override { cpu::select_target(cpu::available_targets()[0]); }

  int below(size_t limit) { return static_cast<int>(random_() % limit); }

  // Whole matrices, and now and then a row, a column or one number.
  void start(int64_t rows, int64_t columns, DType compute, int inputs,
             const std::vector<double>& numbers) {
    problem_ = {.sizes = {rows, columns}, .compute = compute};
    values_.clear();
    for (int i = 0; i < inputs; ++i) {
      const Ints sizes{i > 0 && below(5) == 0 ? 1 : rows, i > 0 && below(5) == 0 ? 1 : columns};
      std::vector<double> elements(sizes[0] * sizes[1]);
      for (double& element : elements) element = numbers[below(numbers.size())];
      values_.push_back(cast(tensor(elements, sizes), compute));
    }
    inputs_ = values_;
  }

  // The first operand is a whole matrix, as a step's result must be. The last may be a constant.
  void add_step(ScalarOp op, DType dtype) {
    Ints operands{is_whole(values_.size() - 1) && below(2) == 0 ? std::ssize(values_) - 1 : 0};
    for (int tries = 0; tries < 2; ++tries) {
      if (const int64_t other = below(values_.size()); is_whole(other)) operands[0] = other;
    }
    std::vector<Expr> formulas{Expr::input(0)};
    while (std::ssize(formulas) < info(op).arity) {
      constexpr double kConstants[] = {0, -0.0, 1, -3, INFINITY, NAN};
      if (has_constants_ && below(4) == 0) {
        formulas.emplace_back(kConstants[below(std::size(kConstants))]);
        continue;
      }
      formulas.push_back(Expr::input(static_cast<int>(operands.size())));
      operands.push_back(below(values_.size()));
    }
    std::shuffle(formulas.begin(), formulas.end(), random_);
    const ProgramPtr program =
        make_program("step", operands.size(), op == input ? formulas[0] : Expr(op, formulas));
    Tensors sources;
    for (const int64_t operand : operands) sources.push_back(values_[operand]);
    values_.push_back(contiguous(elementwise(program, sources, problem_.compute, dtype)));
    problem_.steps.push_back({program, operands, dtype});
    if (below(3) == 0) keep_last();
  }

  void add_sum(int64_t axis) {
    int64_t operand = below(values_.size());
    while (!is_whole(operand)) --operand;
    values_.push_back(sum(values_[operand], {axis}, true));
    problem_.steps.push_back(
        {identity_program(), {operand}, problem_.compute, Reduction::sum, {axis}});
    keep_last();
  }

  void keep_last() { problem_.results.push_back(std::ssize(values_) - 1); }

  // False if there is no kernel for the problem.
  bool check() {
    Operands operands;
    std::deque<Fenced> memory;
    Addresses addresses;
    Tensors outputs;
    for (const Tensor& input : inputs_) operands.inputs.push_back(layout_of(input));
    for (const int64_t result : problem_.results) {
      outputs.push_back(zeros(values_[result].shape(), values_[result].dtype()));
      operands.outputs.push_back(layout_of(outputs.back()));
    }
    const KernelPtr kernel = cpu::prepare_fused(problem_, operands);
    if (!kernel) return false;
    for (const Tensors* side : {&inputs_, &outputs}) {
      for (const Tensor& each : *side) addresses.push_back({memory.emplace_back(each).data()});
    }
    const Tensor scratch = empty({static_cast<int64_t>(kernel->scratch_bytes())}, DType::uint8);
    const std::span<const Address> all_addresses = addresses;
    kernel->run({all_addresses.first(inputs_.size()), all_addresses.subspan(inputs_.size()),
                 address_of(scratch), cpu_device().default_stream()});
    for (size_t i = 0; i < outputs.size(); ++i) {
      memory[inputs_.size() + i].copy_to(outputs[i]);
      // Reciprocals tell the two zeros apart.
      for (const bool inverts : {false, true}) {
        const auto seen = [&](const Tensor& x) {
          const Tensor wide = cast(x, DType::float64);
          return inverts && has_constants_ ? 1 / wide : wide;
        };
        const Tensor& expected = values_[problem_.results[i]];
        EXPECT_EQ(all(isclose(seen(outputs[i]), seen(expected), 0, 0, true)).item(), 1) << i;
      }
    }
    return true;
  }

  bool has_constants_ = false;

 private:
  bool is_whole(size_t value) const { return values_[value].sizes() == problem_.sizes; }

  std::mt19937 random_;
  FusedProblem problem_;
  Tensors inputs_;
  Tensors values_;
};

TEST_P(Fused, ElementwiseStepsGiveTheSameBits) {
  constexpr ScalarOp kOps[] = {input, neg, abs, sign, relu,  floor,   ceil,    round, trunc,
                               sqrt,  add, sub, mul,  div,   minimum, maximum, eq,    ne,
                               lt,    le,  mul, lt,   where, where,   clamp,   exp,   tanh};
  const std::vector<double> numbers{0,   -0.0, 1,     -1,         0.5,   -2.5,     3.5,       0.3,
                                    -17, 1e-3, 65520, 1.00390625, 1e-42, INFINITY, -INFINITY, NAN};
  has_constants_ = true;
  for (int64_t columns = 2; columns < 400; columns += 1 + columns / 40) {
    SCOPED_TRACE(columns);
    const DType compute = below(4) == 0 ? DType::float64 : DType::float32;
    start(1 + below(12), columns, compute, 1 + below(14), numbers);
    // Half of the problems have no step that leaves the native loop.
    const size_t choices = std::size(kOps) - (below(2) == 0 ? 2 : 0);
    for (int steps = 1 + below(70); steps > 0; --steps) {
      constexpr DType kNarrow[] = {DType::float16, DType::bfloat16, DType::boolean};
      const bool is_narrow = compute == DType::float32 && below(12) == 0;
      add_step(kOps[below(choices)], is_narrow ? kNarrow[below(3)] : compute);
    }
    keep_last();
    ASSERT_TRUE(check());
  }
}

// The terms are small whole numbers, so their order does not matter.
TEST_P(Fused, SumsTakeEachElementOnce) {
  constexpr ScalarOp kOps[] = {neg, abs, relu, minimum, maximum, where, hardswish};
  for (int64_t columns = 2; columns < 3000; columns += 1 + columns / 8) {
    SCOPED_TRACE(columns);
    const DType compute = below(4) == 0 ? DType::float64 : DType::float32;
    start(2 + below(20), columns, compute, 1 + below(12), {-6, -3, 0, 3, 6, 9});
    for (int steps = below(30); steps > 0; --steps) add_step(kOps[below(std::size(kOps))], compute);
    for (int sums = 1 + below(9); sums > 0; --sums) add_sum(below(3) == 0 ? 0 : 1);
    ASSERT_TRUE(check());
  }
}

INSTANTIATE_TEST_SUITE_P(EachTarget, Fused, testing::ValuesIn(cpu::available_targets()),
                         [](const auto& target) { return target.param; });

}  // namespace
}  // namespace upslope
