#include "kernels/program.h"

#include <bit>
#include <map>
#include <tuple>
#include <unordered_map>

#include "core/error.h"

namespace upslope {

namespace {

// See kernels/cpu/elementwise/schedule.cpp.
bool may_share_loop(ScalarOp op) {
  using enum ScalarOp;
  return op == add || op == sub || op == mul || op == eq || op == ne || op == lt || op == le ||
         op == where;
}

}  // namespace

struct Expr::Node {
  Instruction instruction;
  std::vector<Expr> operands;
};

Expr::Expr(double constant)
    : node_(std::make_shared<Node>(Node{{ScalarOp::constant, {}, constant}, {}})) {}

Expr::Expr(ScalarOp op, std::vector<Expr> operands)
    : node_(std::make_shared<Node>(Node{{op, {}, 0}, std::move(operands)})) {}

Expr Expr::input(int index) {
  Expr result = 0;
  result.node_ =
      std::make_shared<Node>(Node{{ScalarOp::input, {static_cast<uint16_t>(index)}, 0}, {}});
  return result;
}

Expr operator-(const Expr& a) { return scalar::neg(a); }
Expr operator+(const Expr& a, const Expr& b) { return scalar::add(a, b); }
Expr operator-(const Expr& a, const Expr& b) { return scalar::sub(a, b); }
Expr operator*(const Expr& a, const Expr& b) { return scalar::mul(a, b); }
Expr operator/(const Expr& a, const Expr& b) { return scalar::div(a, b); }

class Linearizer {
 public:
  uint16_t emit(const Expr& expr) {
    const Expr::Node* node = expr.node_.get();
    if (const auto seen = visited_.find(node); seen != visited_.end()) return seen->second;
    Instruction instruction = node->instruction;
    for (size_t i = 0; i < node->operands.size(); ++i) {
      instruction.operands.at(i) = emit(node->operands[i]);
    }
    const auto [entry, is_new] = emitted_.try_emplace(
        {instruction.op, instruction.operands, std::bit_cast<uint64_t>(instruction.constant)},
        instructions_.size());
    if (is_new) instructions_.push_back(instruction);
    return visited_[node] = entry->second;
  }

  std::vector<Instruction> take() { return std::move(instructions_); }

 private:
  std::vector<Instruction> instructions_;
  std::unordered_map<const Expr::Node*, uint16_t> visited_;
  std::map<std::tuple<ScalarOp, std::array<uint16_t, 3>, uint64_t>, uint16_t> emitted_;
};

Program::Program(int input_count, std::string name, std::vector<Instruction> instructions)
    : input_count_(input_count), name_(std::move(name)), instructions_(std::move(instructions)) {
  if (instructions_.empty() || instructions_.size() > kMaxInstructions) {
    fail("{}: a program needs 1 to {} instructions, not {}", name_, kMaxInstructions,
         instructions_.size());
  }
  for (size_t index = 0; index < instructions_.size(); ++index) {
    const Instruction& instruction = instructions_[index];
    if (static_cast<size_t>(instruction.op) >= kScalarOps.size()) {
      fail("{}: scalar operation {} is unknown to this release; update Upslope", name_,
           static_cast<int>(instruction.op));
    }
    bool is_valid = instruction.op != ScalarOp::input || instruction.operands[0] < input_count;
    for (int i = 0; i < info(instruction.op).arity; ++i) {
      is_valid = is_valid && instruction.operands[i] < index;
    }
    if (!is_valid) fail("{}: instruction {} reads a value that does not exist", name_, index);
    needs_floats_ |= info(instruction.op).domain == Domain::floating;
    needs_integers_ |= info(instruction.op).domain == Domain::integer;
  }
  assign_registers();
}

void Program::assign_registers() {
  std::vector<size_t> last_use(instructions_.size(), 0);
  for (size_t index = 0; index < instructions_.size(); ++index) {
    const Instruction& instruction = instructions_[index];
    for (int i = 0; i < info(instruction.op).arity; ++i) last_use[instruction.operands[i]] = index;
    // The CPU may compute an operand in the same loop, and then reads that one's operands.
    if (!may_share_loop(instruction.op)) continue;
    for (int i = 0; i < info(instruction.op).arity; ++i) {
      const Instruction& inner = instructions_[instruction.operands[i]];
      if (inner.op == ScalarOp::where || !may_share_loop(inner.op)) continue;
      for (int j = 0; j < info(inner.op).arity; ++j) last_use[inner.operands[j]] = index;
    }
  }
  std::vector<size_t> busy_until;
  for (size_t index = 0; index < instructions_.size(); ++index) {
    // Not an operand's register: a broadcast operand is re-read while the result is written.
    size_t free = 0;
    while (free < busy_until.size() && busy_until[free] >= index) ++free;
    if (free == busy_until.size()) busy_until.push_back(0);
    busy_until[free] = last_use[index];
    registers_.push_back(static_cast<uint8_t>(free));
  }
  register_count_ = static_cast<int>(busy_until.size());
}

void Program::check_domain(DType compute) const {
  if (is_floating(compute) ? needs_integers_ : needs_floats_) {
    fail("{}: is not defined on {}; cast the tensor first", name_,
         is_floating(compute) ? "floating-point numbers" : "integers");
  }
}

std::vector<Expr> Program::formulas(std::span<const Expr> inputs) const {
  std::vector<Expr> values;
  for (const auto& [op, operands, constant] : instructions_) {
    if (op == ScalarOp::input) {
      values.push_back(inputs[operands[0]]);
    } else if (op == ScalarOp::constant) {
      values.emplace_back(constant);
    } else {
      std::vector<Expr> arguments;
      arguments.reserve(info(op).arity);
      for (int i = 0; i < info(op).arity; ++i) arguments.push_back(values[operands[i]]);
      values.emplace_back(op, std::move(arguments));
    }
  }
  return values;
}

std::vector<Expr> input_exprs(int count) {
  std::vector<Expr> inputs;
  inputs.reserve(count);
  for (int index = 0; index < count; ++index) inputs.push_back(Expr::input(index));
  return inputs;
}

ProgramPtr make_program(std::string name, int input_count, const Expr& result) {
  Linearizer linearizer;
  linearizer.emit(result);
  return std::make_shared<Program>(input_count, std::move(name), linearizer.take());
}

const ProgramPtr& identity_program() {
  static const ProgramPtr program = make_program("copy", 1, Expr::input(0));
  return program;
}

const ProgramPtr& program_of(ScalarOp op) {
  static const auto programs = [] {
    std::array<ProgramPtr, kScalarOps.size()> all;
    for (size_t index = 0; index < all.size(); ++index) {
      const auto& [name, arity, domain] = kScalarOps[index];
      if (arity == 0) continue;
      all[index] = make_program(std::string(name), arity,
                                Expr(static_cast<ScalarOp>(index), input_exprs(arity)));
    }
    return all;
  }();
  return programs[static_cast<size_t>(op)];
}

}  // namespace upslope
