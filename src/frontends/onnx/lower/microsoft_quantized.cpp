// The operators that ONNX Runtime's quantizer writes, and that its sessions make of quantized
// models. Each dequantizes its inputs, computes in float32, and may quantize the result. The
// compiler turns that into integer GEMMs and tables, as it does for a model in QDQ form.
#include "frontends/onnx/lower/lowerings.h"
#include "frontends/onnx/lower/quantization.h"
#include "frontends/onnx/lower/shared.h"
#include "ops/gemm/quantized.h"
#include "ops/reduce/reduce.h"
#include "ops/reduce/softmax.h"

namespace upslope::onnx {
namespace {

// `values` with the scale at input `scale`, and the zero point after it. Both are for all of it.
Tensor dequantized_by(const Node& node, const Tensor& values, size_t scale) {
  return dequantized({values, node.scalar_input(scale), node.scalar_input(scale + 1, 0)});
}

// Most of these operators take each input as three: its values, its scale and its zero point.
Tensor real_input(const Node& node, size_t first) {
  return dequantized_by(node, node.input(first), first + 1);
}

// The zero point follows the scale. Without one, the result has the type of the first input.
Tensor quantized_by(const Node& node, const Tensor& y, size_t scale) {
  return quantize(y, node.scalar_input(scale), node.scalar_input(scale + 1, 0),
                  node.input(node.has_input(scale + 1) ? scale + 1 : 0).dtype());
}

Lowering qlinear_binary(Tensor (*function)(const Tensor&, const Tensor&)) {
  return one_output([function](const Node& node) {
    return quantized_by(node, function(real_input(node, 0), real_input(node, 3)), 6);
  });
}

using OfImage = std::function<Tensor(const Node&, const Tensor&)>;

Tensor with_channels_first(const Node& node, bool is_channels_last, const OfImage& function) {
  const Tensor x = node.input(0);
  return is_channels_last ? movedim(function(node, movedim(x, -1, 1)), 1, -1) : function(node, x);
}

Lowering qlinear_unary(const OfImage& function, bool may_be_channels_last = false) {
  return one_output([=](const Node& node) {
    return with_channels_first(node, may_be_channels_last && node.flag("channels_last"),
                               [&](const Node&, const Tensor& x) {
                                 return quantized_by(node,
                                                     function(node, dequantized_by(node, x, 1)), 3);
                               });
  });
}

// The attribute `opset` is that of the Softmax which the node replaces.
Tensor softmax_of_opset(const Node& node, const Tensor& x) {
  const int64_t axis = node.axis(-1, x.rank());
  const Ints axes = axis_range(axis, node.integer("opset") < 13 ? x.rank() : axis + 1);
  return call_one(kSoftmaxOp, {x}, {{"axes", to_shape(axes)}});
}

Tensor lower_qlinear_concat(const Node& node) {
  if (node.input_count() < 5 || node.input_count() % 3 != 2)
    fail("each tensor to join needs a scale and a zero point");
  std::vector<Tensor> parts;
  for (size_t first = 2; first < node.input_count(); first += 3)
    parts.push_back(quantized_by(node, real_input(node, first), 0));
  return cat(parts, node.integer("axis"));
}

Tensor lower_qlinear_where(const Node& node) {
  return quantized_by(node, where(node.input(0), real_input(node, 1), real_input(node, 4)), 7);
}

// C is in units of the product's scale. Without a scale for the output, that is float32.
Tensor lower_qgemm(const Node& node) {
  const auto matrix = [&](size_t index, const char* flag) -> Quantized {
    const Tensor x = node.input(index);
    if (x.rank() != 2) fail("input {} must be a matrix, not {}", index, x.shape());
    return {.values = node.flag(flag) ? transpose(x, 0, 1) : x,
            .zero_point = node.optional_input(index + 2)};
  };
  Tensor y = quantized_matmul(matrix(0, "transA"), matrix(3, "transB"));
  if (node.has_input(6)) y = y + cast(node.input(6), DType::float32);
  y = y * (node.scalar_input(1) * node.input(4) * node.real("alpha", 1));
  return node.has_input(7) ? quantized_by(node, y, 7) : y;
}

Tensor lower_dynamic_quantize_matmul(const Node& node) {
  const Tensor y = quantized_matmul(quantize_dynamically(node.input(0)),
                                    {node.input(1), node.input(2), node.optional_input(3)});
  return plus_input(y, node, 4);
}

// The node replaces a MatMulInteger and a Mul by two scales, so either scale may be the vector.
Tensor lower_matmul_integer_to_float(const Node& node) {
  const Tensor sums = quantized_matmul({node.input(0), {}, node.optional_input(4)},
                                       {node.input(1), {}, node.optional_input(5)});
  return cast(plus_input(sums * (widened(node.input(2)) * widened(node.input(3))), node, 6),
              node.input(2).dtype());
}

}  // namespace

void add_microsoft_quantized_lowerings(Lowerings& table) {
  const auto put = [&](const std::string& name, Lowering lowering) {
    table["com.microsoft." + name] = std::move(lowering);
  };
  put("DequantizeLinear", one_output(lower_dequantize));
  put("DynamicQuantizeLSTM", dynamically_quantized_lstm());
  put("DynamicQuantizeMatMul", one_output(lower_dynamic_quantize_matmul));
  put("MatMulIntegerToFloat", one_output(lower_matmul_integer_to_float));
  put("NhwcMaxPool",
      one_output([](const Node& node) { return with_channels_first(node, true, max_pool_of); }));
  put("QGemm", one_output(lower_qgemm));
  put("QLinearAdd", qlinear_binary(add));
  put("QLinearAveragePool", qlinear_unary(average_pool_of, true));
  put("QLinearConcat", one_output(lower_qlinear_concat));
  put("QLinearConv", one_output([](const Node& node) {
        return with_channels_first(node, node.flag("channels_last"), qlinear_conv);
      }));
  put("QLinearGlobalAveragePool", qlinear_unary(
                                      [](const Node&, const Tensor& x) {
                                        if (x.rank() < 3)
                                          fail("the input {} has no axes to pool", x.shape());
                                        return mean(x, axis_range(2, x.rank()), true);
                                      },
                                      true));
  put("QLinearLeakyRelu", qlinear_unary([](const Node& node, const Tensor& x) {
        return leaky_relu(x, node.real("alpha", 0.01));
      }));
  put("QLinearMul", qlinear_binary(mul));
  put("QLinearReduceMean", qlinear_unary([](const Node& node, const Tensor& x) {
        return mean(x, node.integers("axes"), node.flag("keepdims", true));
      }));
  put("QLinearSigmoid", qlinear_unary([](const Node&, const Tensor& x) { return sigmoid(x); }));
  put("QLinearSoftmax", qlinear_unary(softmax_of_opset));
  put("QLinearWhere", one_output(lower_qlinear_where));
  put("QuantizeLinear", lower_quantize);
}

}  // namespace upslope::onnx
