#include "kernels/cpu/elementwise/quantized_evaluator.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "kernels/cpu/elementwise/byte_loops.h"
#include "kernels/cpu/movement/pieces.h"

namespace upslope::cpu {
namespace {

// Below this, making a table or a second program costs more than it saves.
constexpr int64_t kMinQuantizedElements = 512;

// The most bytes of one operand that are worked on at a time.
constexpr int64_t kMaxRunBytes = 8192;

bool is_8_bit(DType dtype) { return dtype == DType::uint8 || dtype == DType::int8; }

std::byte* as_data(void* pointer) { return static_cast<std::byte*>(pointer); }

// The tile's elements in one run: where they are, or else copied to `buffer`.
template <typename T>
const T* as_run(const Tile& tile, int64_t rows, int64_t columns, TileCopy copy, T* buffer) {
  if (tile.is_dense(rows, columns)) return reinterpret_cast<const T*>(tile.data);
  copy(tile, {as_data(buffer), columns, 1}, rows, columns);
  return buffer;
}

// Has `write` fill the tile as one run, through `buffer` if it is not one.
template <typename T, typename Write>
void write_run(const Tile& tile, int64_t rows, int64_t columns, TileCopy copy, T* buffer,
               const Write& write) {
  if (tile.is_dense(rows, columns)) return write(reinterpret_cast<T*>(tile.data));
  write(buffer);
  copy({as_data(buffer), columns, 1}, tile, rows, columns);
}

class TableEvaluator final : public QuantizedEvaluator {
 public:
  TableEvaluator(const Program& program, DType input, DType output)
      : QuantizedEvaluator({input}, output, kMaxRunBytes) {
    ByteTable all;
    std::iota(all.begin(), all.end(), 0);
    Evaluator(program, DType::float32, {input}, output)
        .run_in_pieces({{as_data(all.data()), 0, 1}}, {as_data(table_.data()), 0, 1}, 1,
                       std::ssize(all));
  }

 private:
  void run_piece(const Tiles& inputs, const Tile& out, int64_t rows,
                 int64_t columns) const override {
    alignas(64) uint8_t buffer[kMaxRunBytes];
    const uint8_t* x = as_run(inputs[0], rows, columns, copy_, buffer);
    write_run(out, rows, columns, copy_, buffer,
              [&](uint8_t* to) { loops_.look_up(x, rows * columns, table_, to); });
  }

  const ByteLoops& loops_ = byte_loops();
  TileCopy copy_ = tile_copy(DType::uint8, DType::uint8);
  ByteTable table_{};
};

// A scale or a zero point: a constant of the program, or an input with one element.
struct Parameter {
  float constant = 0;
  size_t input = 0;
  TileCopy load = nullptr;  // null for a constant

  float value(const Tiles& inputs) const {
    float number = constant;
    if (load != nullptr) load(inputs[input], {as_data(&number), 0, 1}, 1, 1);
    return number;
  }
};

struct Conversion {
  size_t data = 0;  // the input that is dequantized, or the instruction that is quantized
  Parameter scale;
  Parameter zero_point;
  float low = 0;  // only to quantize
  float high = 0;

  Quantization values(const Tiles& inputs) const {
    return {.scale = scale.value(inputs),
            .zero_point = zero_point.value(inputs),
            .low = low,
            .high = high};
  }
};

// Finds the conversions in a program.
class ConversionFinder {
 public:
  ConversionFinder(const Program& program, std::span<const Layout> inputs)
      : code_(program.instructions()), inputs_(inputs) {}

  // If the instruction is (input - zero point) * scale, and nothing else reads that input.
  std::optional<Conversion> dequantization(const Instruction& product) const {
    if (product.op != ScalarOp::mul || operand(product, 0).op != ScalarOp::sub) return std::nullopt;
    const Instruction& difference = operand(product, 0);
    const Instruction& x = operand(difference, 0);
    const auto scale = parameter(operand(product, 1));
    const auto zero_point = parameter(operand(difference, 1));
    if (!is_8_bit_input(x) || !scale || !zero_point || count_reads(x) != 1 ||
        count_reads(difference) != 1 || std::ranges::count_if(code_, [&](const Instruction& other) {
                                          return other.op == ScalarOp::input &&
                                                 other.operands[0] == x.operands[0];
                                        }) != 1)
      return std::nullopt;
    return Conversion{.data = x.operands[0], .scale = *scale, .zero_point = *zero_point};
  }

  // If the program ends in clamp(round(y / scale) + zero point, low, high).
  std::optional<Conversion> quantization() const {
    const Instruction& clamp = code_.back();
    if (clamp.op != ScalarOp::clamp || operand(clamp, 0).op != ScalarOp::add) return std::nullopt;
    const Instruction& rounded = operand(operand(clamp, 0), 0);
    const Instruction& zero = operand(operand(clamp, 0), 1);
    const Instruction& low = operand(clamp, 1);
    const Instruction& high = operand(clamp, 2);
    const auto zero_point = parameter(zero);
    if (rounded.op != ScalarOp::round || !zero_point ||
        !(is_small_integer(zero) || is_8_bit_input(zero)) || !is_small_integer(low) ||
        !is_small_integer(high))
      return std::nullopt;
    // A scale that varies by channel is left to the Evaluator.
    const Instruction& ratio = operand(rounded, 0);
    const auto scale = ratio.op == ScalarOp::div ? parameter(operand(ratio, 1)) : std::nullopt;
    return Conversion{.data = (scale ? ratio : rounded).operands[0],
                      .scale = scale.value_or(Parameter{.constant = 1}),
                      .zero_point = *zero_point,
                      .low = static_cast<float>(low.constant),
                      .high = static_cast<float>(high.constant)};
  }

 private:
  const Instruction& operand(const Instruction& of, size_t index) const {
    return code_[of.operands[index]];
  }

  static bool is_small_integer(const Instruction& leaf) {
    return leaf.op == ScalarOp::constant && std::abs(leaf.constant) <= 255 &&
           leaf.constant == std::trunc(leaf.constant);
  }

  bool is_8_bit_input(const Instruction& leaf) const {
    return leaf.op == ScalarOp::input && is_8_bit(inputs_[leaf.operands[0]].dtype);
  }

  std::optional<Parameter> parameter(const Instruction& leaf) const {
    if (leaf.op == ScalarOp::constant)
      return Parameter{.constant = static_cast<float>(leaf.constant)};
    if (leaf.op != ScalarOp::input || inputs_[leaf.operands[0]].count() != 1) return std::nullopt;
    return Parameter{.input = leaf.operands[0],
                     .load = tile_copy(inputs_[leaf.operands[0]].dtype, DType::float32)};
  }

  int count_reads(const Instruction& value) const {
    int reads = 0;
    for (const Instruction& reader : code_) {
      for (int i = 0; i < info(reader.op).arity; ++i)
        reads += &operand(reader, i) == &value ? 1 : 0;
    }
    return reads;
  }

  const std::vector<Instruction>& code_;
  std::span<const Layout> inputs_;
};

constexpr size_t kMaxLoads = 3;

// A program, taken apart.
struct ConvertingProgram {
  SmallVector<Conversion, kMaxLoads> loads;
  // It takes the inputs of `loads` as float32, and gives the value that `store` quantizes.
  ProgramPtr middle;
  std::optional<Conversion> store;
};

ConvertingProgram take_apart(const Program& program, std::span<const Layout> inputs, DType output) {
  const ConversionFinder finder(program, inputs);
  ConvertingProgram parts{.store = is_8_bit(output) ? finder.quantization() : std::nullopt};
  std::vector<Instruction> code = program.instructions();
  if (parts.store) code.resize(parts.store->data + 1);
  for (size_t i = 0; i < code.size() && parts.loads.size() < kMaxLoads; ++i) {
    if (const auto load = finder.dequantization(program.instructions()[i])) {
      parts.loads.push_back(*load);
      code[i] = {.op = ScalarOp::input, .operands = {static_cast<uint16_t>(load->data)}};
    }
  }
  if (!parts.store && parts.loads.empty()) return parts;
  // Going through a formula drops the instructions that nothing reads any more.
  const int count = program.input_count();
  const Expr middle = Program(count, program.name(), std::move(code))(input_exprs(count));
  parts.middle = make_program(program.name(), count, middle);
  return parts;
}

// Null unless the program quantizes the sum or the product of two dequantized uint8 inputs.
ByteLoops::Combine find_combining_loop(const ConvertingProgram& parts, const DTypes& inputs) {
  const std::vector<Instruction>& code = parts.middle->instructions();
  const auto is_loaded = [&](size_t i) {
    return code[i].op == ScalarOp::input && code[i].operands[0] == parts.loads[i].data &&
           inputs[parts.loads[i].data] == DType::uint8;
  };
  if (!parts.store || parts.loads.size() != 2 || code.size() != 3 || !is_loaded(0) || !is_loaded(1))
    return nullptr;
  if (code[2].op == ScalarOp::add) return byte_loops().add;
  return code[2].op == ScalarOp::mul ? byte_loops().multiply : nullptr;
}

class CombiningEvaluator final : public QuantizedEvaluator {
 public:
  CombiningEvaluator(ConvertingProgram parts, ByteLoops::Combine loop, const DTypes& inputs,
                     DType output)
      : QuantizedEvaluator(inputs, output, kMaxRunBytes), parts_(std::move(parts)), loop_(loop) {}

 private:
  void run_piece(const Tiles& inputs, const Tile& out, int64_t rows,
                 int64_t columns) const override {
    alignas(64) uint8_t buffers[2][kMaxRunBytes];
    const auto& loads = parts_.loads;
    const uint8_t* a = as_run(inputs[loads[0].data], rows, columns, copy_, buffers[0]);
    const uint8_t* b = as_run(inputs[loads[1].data], rows, columns, copy_, buffers[1]);
    write_run(out, rows, columns, copy_, buffers[0], [&](uint8_t* to) {
      loop_(a, b, rows * columns,
            {loads[0].values(inputs), loads[1].values(inputs), parts_.store->values(inputs)}, to);
    });
  }

  ConvertingProgram parts_;
  ByteLoops::Combine loop_;
  TileCopy copy_ = tile_copy(DType::uint8, DType::uint8);
};

class ConvertingEvaluator final : public QuantizedEvaluator {
 public:
  static constexpr int64_t kMaxElements = kMaxRunBytes / sizeof(float);

  ConvertingEvaluator(ConvertingProgram parts, const Evaluator& middle, const DTypes& inputs,
                      DType output)
      : QuantizedEvaluator(inputs, output, std::min(kMaxElements, middle.capacity())),
        parts_(std::move(parts)),
        middle_(middle),
        only_dequantizes_(parts_.middle->is_identity() && output == DType::float32 &&
                          parts_.loads.size() == 1 && parts_.loads[0].data == 0) {}

 private:
  void run_piece(const Tiles& inputs, const Tile& out, int64_t rows,
                 int64_t columns) const override {
    const auto& [loads, program, store] = parts_;
    alignas(64) float floats[kMaxLoads + 1][kMaxElements];
    alignas(64) uint8_t bytes[kMaxElements];
    const auto dequantize = [&](const Conversion& load, int64_t height, int64_t width, float* to) {
      loops_.dequantize(as_run(inputs[load.data], height, width, copy_bytes_, bytes),
                        input_types()[load.data] == DType::int8, height * width,
                        load.values(inputs), to);
    };
    if (only_dequantizes_) {
      return write_run(out, rows, columns, copy_floats_, floats[0],
                       [&](float* to) { dequantize(parts_.loads[0], rows, columns, to); });
    }

    Tiles tiles = inputs;
    for (size_t i = 0; i < loads.size(); ++i) {
      // A broadcast input stays one.
      Tile& tile = tiles[loads[i].data];
      const int64_t width = tile.column_stride == 0 ? 1 : columns;
      dequantize(loads[i], tile.row_stride == 0 ? 1 : rows, width, floats[i]);
      tile = {as_data(floats[i]), tile.row_stride == 0 ? 0 : width,
              tile.column_stride == 0 ? 0 : 1};
    }
    Registers registers;
    if (!store) return middle_.run(tiles.data(), out, rows, columns, registers);
    const float* y = as_run(middle_.evaluate(tiles.data(), rows, columns, registers), rows, columns,
                            copy_floats_, floats[kMaxLoads]);
    write_run(out, rows, columns, copy_bytes_, bytes, [&](uint8_t* to) {
      loops_.quantize(y, rows * columns, parts_.store->values(inputs), to);
    });
  }

  ConvertingProgram parts_;
  Evaluator middle_;
  bool only_dequantizes_;
  const ByteLoops& loops_ = byte_loops();
  TileCopy copy_bytes_ = tile_copy(DType::uint8, DType::uint8);
  TileCopy copy_floats_ = tile_copy(DType::float32, DType::float32);
};

}  // namespace

void QuantizedEvaluator::run(const Tiles& inputs, const Tile& out, int64_t rows,
                             int64_t columns) const {
  const bool has_transpose = is_transposed(out) || std::ranges::any_of(inputs, is_transposed);
  const auto [height, width] = piece_shape(rows, columns, capacity_, has_transpose);
  Tiles pieces(inputs_.size());
  for (int64_t top = 0; top < rows; top += height) {
    for (int64_t left = 0; left < columns; left += width) {
      for (size_t i = 0; i < pieces.size(); ++i) pieces[i] = inputs[i].from(top, left, inputs_[i]);
      run_piece(pieces, out.from(top, left, output_), std::min(height, rows - top),
                std::min(width, columns - left));
    }
  }
}

std::shared_ptr<const QuantizedEvaluator> quantized_evaluator(const Program& program, DType compute,
                                                              std::span<const Layout> inputs,
                                                              const Layout& output) {
  const bool reads_bytes = std::ranges::any_of(inputs, is_8_bit, &Layout::dtype);
  const bool writes_bytes = is_8_bit(output.dtype);
  if (!(reads_bytes || writes_bytes) || compute != DType::float32 || program.is_identity() ||
      output.count() < kMinQuantizedElements)
    return nullptr;
  if (inputs.size() == 1 && reads_bytes && writes_bytes)
    return std::make_shared<TableEvaluator>(program, inputs[0].dtype, output.dtype);

  ConvertingProgram parts = take_apart(program, inputs, output.dtype);
  if (!parts.middle) return nullptr;
  const DTypes dtypes = dtypes_of(inputs);
  if (const ByteLoops::Combine loop = find_combining_loop(parts, dtypes))
    return std::make_shared<CombiningEvaluator>(std::move(parts), loop, dtypes, output.dtype);
  DTypes loaded = dtypes;
  for (const Conversion& load : parts.loads) loaded[load.data] = DType::float32;
  const Evaluator middle(*parts.middle, DType::float32, loaded,
                         parts.store ? DType::float32 : output.dtype);
  return std::make_shared<ConvertingEvaluator>(std::move(parts), middle, dtypes, output.dtype);
}

}  // namespace upslope::cpu
