// Weights that are quantized in blocks. Constant matrices stay in 4 or 8 bits
// (ops/gemm/block_weights.h), and anything else is dequantized.
#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/lower/quantization.h"
#include "frontends/onnx/lower/shared.h"
#include "frontends/onnx/narrow_types.h"
#include "graph/builder.h"
#include "kernels/problems.h"
#include "ops/gemm/quantized.h"
#include "ops/movement/movement.h"

namespace upslope::onnx {
namespace {

int64_t bits_of(const Node& node) {
  const int64_t bits = node.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail("bits is {}, but must be 2, 4 or 8", bits);
  return bits;
}

int64_t block_size_of(const Node& node, std::optional<int64_t> fallback = {}) {
  const int64_t size = node.integer("block_size", fallback);
  if (size <= 0) fail("block_size is {}, but must be positive", size);
  return size;
}

// The input, which may be stored flat, with that shape.
Tensor input_as(const Node& node, size_t index, const Shape& shape, std::string_view what) {
  const Tensor given = node.input(index);
  if (surely_differ(product(given.shape()), product(shape)))
    fail("the {} are {}, but the weights need {}", what, given.shape(), shape);
  return reshape(GraphBuilder::known_value(given), shape);
}

// Gives each code a byte of its own. Along the last axis they lie from the low bits up.
Tensor unpack_codes(const Tensor& bytes, int64_t bits) {
  if (bytes.dtype() != DType::uint8) fail("packed codes must be uint8, not {}", bytes.dtype());
  if (bits == 8) return bytes;
  // Weights are unpacked whatever is left of the FoldBudget.
  const TracerScope scope(is_traced(bytes) ? tracer() : nullptr);
  const double range = 1 << bits;
  Tensors parts;
  for (int64_t shift = 0; shift < 8; shift += bits) {
    const auto extract = make_program<1>("unpack", [&](const Expr& byte) {
      const Expr rest = scalar::floor(byte * (1.0 / (1 << shift)));
      return rest - scalar::floor(rest * (1 / range)) * range;
    });
    parts.push_back(elementwise(extract, {&bytes, 1}, DType::float32, DType::uint8));
  }
  return flatten(stack({parts.begin(), parts.end()}, -1), -2);
}

// `blocks` gives the block of each index along the axis.
Tensor dequantize_blocks(const Quantized& x, int64_t axis, const Tensor& blocks) {
  const auto by_element = [&](const Tensor& factors) {
    return factors.rank() == 0 ? factors : index_select(factors, axis, blocks);
  };
  return dequantize(x.values, by_element(x.scale), by_element(x.zero_point), DType::float32);
}

Tensor lower_matmul_nbits(const Node& node) {
  const int64_t k = node.integer("K");
  const int64_t n = node.integer("N");
  const int64_t bits = bits_of(node);
  const int64_t block_size = block_size_of(node);
  const int64_t level = node.integer("accuracy_level", 0);
  const Tensor x = node.input(0);
  if (level < 0 || level > 4) fail("accuracy_level is {}, but must be from 0 to 4", level);
  if (node.flag("weight_prepacked")) fail("weights that are prepacked for CUDA are not supported");
  if (k <= 0 || n <= 0 || x.rank() == 0 || surely_differ(x.dim(-1), k))
    fail("the input {} does not fit weights with K = {} and N = {}", x.shape(), k, n);

  const int64_t blocks = ceil_div(k, block_size);
  const Tensor bytes = input_as(node, 1, {n, blocks, ceil_div(block_size * bits, 8)}, "codes");
  Quantized weights{
      .values = narrow(flatten(narrow(unpack_codes(bytes, bits), 2, 0, block_size), 1), 1, 0, k),
      .scale = input_as(node, 2, {n, blocks}, "scales"),
      .zero_point = 1 << (bits - 1)};
  if (node.has_input(3) && is_floating(node.input(3).dtype())) {
    weights.zero_point = input_as(node, 3, {n, blocks}, "zero points");
  } else if (node.has_input(3)) {
    const Tensor packed = input_as(node, 3, {n, ceil_div(blocks * bits, 8)}, "zero points");
    weights.zero_point = narrow(unpack_codes(packed, bits), 1, 0, blocks);
  }
  const Tensor bias = node.has_input(5) ? input_as(node, 5, {n}, "biases") : Tensor();
  if (const auto packed =
          node.has_input(4) ? std::nullopt : as_block_weights(weights, bits, block_size))
    return cast(block_matmul(x, *packed, bias, /*rounds_input=*/level == 4), x.dtype());
  const Tensor groups =
      node.has_input(4) ? narrow(node.input(4), 0, 0, k) : floor_divide(arange(k), block_size);
  return cast(linear(widened(x), dequantize_blocks(weights, 1, groups), bias), x.dtype());
}

Tensor lower_gather_block_quantized(const Node& node) {
  const NarrowType* narrow_type = find_narrow_type(node.operand(0).narrow_type);
  const int64_t stated_bits = bits_of(node);
  const int64_t bits = narrow_type != nullptr ? narrow_type->bits : stated_bits;
  const auto codes_of = [&](size_t index) {
    const Tensor stored = GraphBuilder::known_value(node.input(index));
    return narrow_type != nullptr ? stored : unpack_codes(stored, bits);
  };
  Quantized table{.values = codes_of(0),
                  .scale = GraphBuilder::known_value(node.input(2)),
                  .zero_point = narrow_type != nullptr ? 0 : 1 << (bits - 1)};
  const int64_t rank = table.values.rank();
  const int64_t gather_axis = wrap_axis("gather_axis", node.integer("gather_axis", 0), rank);
  const int64_t axis = wrap_axis("quantize_axis", node.integer("quantize_axis", 1), rank);
  const int64_t block_size = block_size_of(node, 128);
  Shape blocks = table.values.shape();
  blocks[axis] = ceil_div(blocks[axis], block_size);
  if (node.has_input(3)) table.zero_point = slice(codes_of(3), -1, 0, blocks.back());
  for (const Tensor& factors : {table.scale, table.zero_point}) {
    if (factors.impl().is_number || may_be_equal(factors.shape(), blocks)) continue;
    fail("the scales or zero points are {}, but the weights need {}", factors.shape(), blocks);
  }

  const bool gathers_rows = rank == 2 && gather_axis == 0 && axis == 1;
  const auto packed = gathers_rows ? as_block_weights(table, bits, block_size) : std::nullopt;
  const Tensor groups = floor_divide(arange(table.values.dim(axis)), block_size);
  return cast(
      packed ? block_rows(*packed, node.input(1))
             : index_select(dequantize_blocks(table, axis, groups), gather_axis, node.input(1)),
      table.scale.dtype());
}

}  // namespace

std::optional<BlockWeights> as_block_weights(const Quantized& weights, int64_t bits,
                                             int64_t block_size) {
  const auto& [codes, scales, zero_points] = weights;
  if (is_traced(codes) || is_traced(scales) || is_traced(zero_points) || codes.numel() == 0 ||
      item_size(codes.dtype()) != 1 || !is_integer(codes.dtype()))
    return std::nullopt;
  // A longer block would only be padding.
  block_size = std::min(block_size, round_up(codes.size(1), 2 * kBlockUnit));
  if (!is_packable_block_size(block_size)) return std::nullopt;
  const TracerScope untraced(nullptr);
  bits = std::max<int64_t>(bits, 4);
  const bool is_signed = codes.dtype() == DType::int8;
  const int64_t offset = is_signed ? 1 << (bits - 1) : 0;
  return pack_block_weights(is_signed ? quantize(codes, 1, offset, DType::uint8) : codes, scales,
                            cast(zero_points, DType::float32) + offset, bits, block_size);
}

void add_block_quantized_lowerings(Lowerings& table) {
  table["com.microsoft.GatherBlockQuantized"] = one_output(lower_gather_block_quantized);
  table["com.microsoft.MatMulNBits"] = one_output(lower_matmul_nbits);
}

}  // namespace upslope::onnx
