// An elementwise computation as data: a short list of scalar operations, all in one number type.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "kernels/scalar_op.h"
#include "upslope/dtype.h"

namespace upslope {

// A formula over numbered inputs, from which a Program is made.
class Expr {
 public:
  Expr(double constant);
  Expr(ScalarOp op, std::vector<Expr> operands);
  static Expr input(int index);

 private:
  friend class Linearizer;
  struct Node;
  std::shared_ptr<const Node> node_;
};

Expr operator-(const Expr& a);
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);

// One function for each scalar operation: scalar::exp(x), scalar::where(c, a, b).
namespace scalar {
#define UPSLOPE_DECLARE(name, arity, domain)          \
  template <typename... Operands>                     \
    requires(sizeof...(Operands) == (arity))          \
  Expr name(const Operands&... operands) {            \
    return Expr(ScalarOp::name, {Expr(operands)...}); \
  }
UPSLOPE_SCALAR_OPS(UPSLOPE_DECLARE)
#undef UPSLOPE_DECLARE
}  // namespace scalar

struct Instruction {
  ScalarOp op = ScalarOp::constant;
  // Earlier instructions; for ScalarOp::input, the first is the input's number.
  std::array<uint16_t, 3> operands{};
  double constant = 0;

  bool operator==(const Instruction&) const = default;
};

class Program {
 public:
  // Bounds the stack that running a program takes.
  static constexpr size_t kMaxInstructions = 256;

  // Throws unless each operand is an earlier instruction. The last instruction is the result.
  Program(int input_count, std::string name, std::vector<Instruction> instructions);

  int input_count() const { return input_count_; }
  // What messages and profiles call it.
  const std::string& name() const { return name_; }
  const std::vector<Instruction>& instructions() const { return instructions_; }

  // Instructions share a register once the earlier one's value is dead.
  int register_of(size_t instruction) const { return registers_[instruction]; }
  int register_count() const { return register_count_; }

  // Whether the result is just the first input.
  bool is_identity() const {
    return instructions_.size() == 1 && instructions_[0].op == ScalarOp::input &&
           instructions_[0].operands[0] == 0;
  }
  // Throws if an operation is not defined on `compute`.
  void check_domain(DType compute) const;

  // The formula of each instruction, with `inputs` put in; the last is the result.
  std::vector<Expr> formulas(std::span<const Expr> inputs) const;
  Expr operator()(std::span<const Expr> inputs) const { return formulas(inputs).back(); }

  // A cache for one object derived from the program, such as its gradient, made on first use. There
  // is one slot, so every caller must ask for the same T.
  template <typename T>
  const T& derived() const {
    if (!has_derived_.load(std::memory_order_acquire)) {
      std::call_once(derive_once_, [&] { derived_ = std::make_shared<const T>(*this); });
      has_derived_.store(true, std::memory_order_release);
    }
    return *static_cast<const T*>(derived_.get());
  }

 private:
  void assign_registers();

  int input_count_;
  std::string name_;
  std::vector<Instruction> instructions_;
  std::vector<uint8_t> registers_;
  int register_count_ = 0;
  bool needs_floats_ = false;
  bool needs_integers_ = false;
  mutable std::atomic<bool> has_derived_ = false;
  mutable std::once_flag derive_once_;
  mutable std::shared_ptr<const void> derived_;
};

using ProgramPtr = std::shared_ptr<const Program>;

// Input 0 to input count - 1.
std::vector<Expr> input_exprs(int count);

// Common subexpressions are computed once.
ProgramPtr make_program(std::string name, int input_count, const Expr& result);

// make_program<2>("hypot", [](Expr x, Expr y) { return scalar::sqrt(x * x + y * y); })
template <int Inputs, typename Formula>
ProgramPtr make_program(std::string name, const Formula& formula) {
  return [&]<int... Index>(std::integer_sequence<int, Index...>) {
    return make_program(std::move(name), Inputs, formula(Expr::input(Index)...));
  }(std::make_integer_sequence<int, Inputs>());
}

const ProgramPtr& identity_program();
// The program that applies just `op` to its inputs.
const ProgramPtr& program_of(ScalarOp op);

}  // namespace upslope
