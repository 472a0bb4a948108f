// Matmul, convolution and pooling on a GPU.
//
// Matmul and convolution share one implicit GEMM. It sees the output as [group, row, column]: for a
// convolution a row (M) is an output pixel and a column (N) an output channel, and K runs over the
// taps of the window times the input channels. A matmul is a convolution with a window of one tap.
// Depthwise convolution and pooling have no sum over channels, and share a simpler kernel. Large
// matmuls go to cuBLAS or CLBlast instead.
#include <algorithm>
#include <cmath>

#include "core/dtype.h"
#include "core/error.h"
#include "kernels/cpu/elementwise/elementwise.h"
#include "kernels/gpu/blas.h"
#include "kernels/gpu/elementwise.h"
#include "kernels/gpu/formulas.h"
#include "kernels/gpu/kernels.h"
#include "kernels/gpu/source.h"

namespace upslope::gpu {
namespace {

// WINDOW_OF declares where a row's window starts: z, y and x, and its offset `at` in the input.
constexpr const char* kMacros = R"(
#define TAP_OF(tap) \
  const Index tap_x = (tap) % window_x, tap_y = (tap) / window_x % window_y, tap_z = (tap) / window_x / window_y;
#define IS_INSIDE(z, y, x) \
  (z + tap_z * dilation_z >= 0 && z + tap_z * dilation_z < size_z && y + tap_y * dilation_y >= 0 && \
   y + tap_y * dilation_y < size_y && x + tap_x * dilation_x >= 0 && x + tap_x * dilation_x < size_x)
#define TAP_IN_INPUT (tap_z * dilation_z * input_z + tap_y * dilation_y * input_y + tap_x * dilation_x * input_x)
#define TAP_IN_WEIGHTS (tap_z * weights_z + tap_y * weights_y + tap_x * weights_x)
#define COLUMN_IN_WEIGHTS(column) ((column) / 16 * weights_panel + (column) % 16 * weights_lane)
#define WINDOW_OF(row) \
  const Index x = (row) % output_x * stride_x - pad_x, y = (row) / output_x % output_y * stride_y - pad_y, \
              z = (row) / output_x / output_y % output_z * stride_z - pad_z; \
  Index at = z * input_z + y * input_y + x * input_x; \
  FIND_SAMPLE((row) / output_x / output_y / output_z)
)";

// A work group computes a tile of 64 x 64 outputs, with 4 x 4 accumulators in each thread. It
// stages 16 steps of K at a time in shared memory.
constexpr const char* kTiled = R"(
  SHARED Value a_tile[16][65];
  SHARED Value b_tile[16][64];
  const Index column_tiles = (columns + 63) / 64, row_tiles = (rows + 63) / 64;
  const Index first_column = (Index)GROUP % column_tiles * 64;
  const Index first_row = (Index)GROUP / column_tiles % row_tiles * 64;
  const Index group = (Index)GROUP / column_tiles / row_tiles;
  const int thread_x = THREAD % 16, thread_y = THREAD / 16;
  Index input_at = 0, weights_at = 0;
  FIND_GROUP
  Index ats[4], zs[4], ys[4], xs[4];
  Value accumulators[4][4];
  for (int i = 0; i < 4; ++i) {
    WINDOW_OF(min(first_row + thread_y + 16 * i, rows - 1))
    ats[i] = input_at + at; zs[i] = z; ys[i] = y; xs[i] = x;
    for (int j = 0; j < 4; ++j) accumulators[i][j] = 0;
  }
  for (Index start = 0; start < taps * channels; start += 16) {
    {
      const Index k = start + thread_x;
      TAP_OF(k / channels)
      const Index step = TAP_IN_INPUT + k % channels * input_channel;
      for (int i = 0; i < 4; ++i) {
        const bool is_valid = k < taps * channels && IS_INSIDE(zs[i], ys[i], xs[i]);
        a_tile[thread_x][thread_y + 16 * i] = is_valid ? INPUT(ats[i] + step) : 0;
      }
    }
    {
      const Index k = start + thread_y;
      TAP_OF(k / channels)
      const Index step = weights_at + TAP_IN_WEIGHTS + k % channels * weights_channel;
      for (int j = 0; j < 4; ++j) {
        const Index column = first_column + thread_x + 16 * j;
        b_tile[thread_y][thread_x + 16 * j] = k < taps * channels && column < columns ? WEIGHT(step + COLUMN_IN_WEIGHTS(column)) : 0;
      }
    }
    BARRIER;
    for (int k = 0; k < 16; ++k) {
      for (int i = 0; i < 4; ++i) {
        for (int j = 0; j < 4; ++j) accumulators[i][j] = fma(a_tile[k][thread_y + 16 * i], b_tile[k][thread_x + 16 * j], accumulators[i][j]);
      }
    }
    BARRIER;
  }
  for (int i = 0; i < 4; ++i) {
    for (int j = 0; j < 4; ++j) {
      const Index row = first_row + thread_y + 16 * i, column = first_column + thread_x + 16 * j;
      const Value sum = accumulators[i][j];
      if (row < rows && column < columns) { STORE }
    }
  }
)";

// One thread for each output, which reads only its own channel of the input.
constexpr const char* kChannelwise = R"(
  FOR_EACH(i, rows * columns) {
    const Index group = 0, row = i / columns, column = i % columns;
    WINDOW_OF(row)
    Value sum = IDENTITY;
    for (Index tap = 0; tap < taps; ++tap) {
      TAP_OF(tap)
      if (!IS_INSIDE(z, y, x)) continue;
      const Value element = INPUT(at + TAP_IN_INPUT + column * input_channel);
      ACCUMULATE
    }
    STORE
  }
)";

constexpr int64_t kTile = 64;
constexpr size_t kWeightsInput = 1;
constexpr size_t kBiasInput = 2;

// The strides of the weights. Output channel c is at panel c / 16 and lane c % 16, which describes
// plain weights as well as packed ones.
struct WeightStrides {
  int64_t panel = 0;
  int64_t lane = 0;
  int64_t channel = 0;
  Ints window;
};

// Builds the source and the arguments of either kernel. Call the add_ functions, then one finish_.
class GemmBuilder {
 public:
  GemmBuilder(const Operands& operands, DType compute)
      : source(operands), operands_(operands), compute_(compute) {
    source.define("Value", type_name(compute));
    source.add_operand("input", inputs_of(operands)[0]);
    source.define("INPUT(at)", converted("input[at]", operands.inputs[0].dtype, compute));
  }

  // The spatial axes are the last of the input and of the output. The kernel always has three.
  void add_window(const Window& window, const Ints& weights = {}) {
    const Layout& input = operands_.inputs[0];
    const auto add = [&](std::string_view name, const Ints& values, int64_t otherwise) {
      for (size_t back = 0; back < 3; ++back) {
        const bool has_axis = back < std::min(window.size.size(), values.size());
        source.add_value(fmt::format("{}_{}", name, "xyz"[back]),
                         has_axis ? values[values.size() - 1 - back] : otherwise);
      }
    };
    add("window", window.size, 1);
    add("stride", window.strides, 0);
    add("dilation", window.dilations, 0);
    add("pad", window.pads_before, 0);
    add("size", input.sizes, 1);
    add("input", input.strides, 0);
    add("output", operands_.outputs[0].sizes, 1);
    add("weights", weights, 0);
    source.add_value("taps", product(to_shape(window.size)).number());
  }

  void add_weights(const WeightStrides& strides, const Window& window) {
    source.add_operand("weights", inputs_of(operands_)[1]);
    source.define("WEIGHT(at)", converted("weights[at]", operands_.inputs[1].dtype, compute_));
    source.add_value("weights_panel", strides.panel);
    source.add_value("weights_lane", strides.lane);
    source.add_value("weights_channel", strides.channel);
    add_window(window, strides.window);
  }

  // `samples` has the axes of the input that the rows run over, apart from the spatial ones.
  void add_input_rows(const Layout& samples, int64_t channel_stride) {
    source.add_value("input_channel", channel_stride);
    source.define(
        "FIND_SAMPLE(sample)",
        source.offsets_at("sample", LoopNest({&samples, 1}, axis_range(0, samples.rank())),
                          std::vector<std::string>{"at"}));
  }

  // Defines STORE, which adds the bias, applies the epilogue and writes one output.
  // `arrange` turns a layout of the output's shape into [groups..., rows..., column].
  template <typename Arrange>
  void add_store(const ProgramPtr& epilogue, int64_t group_rank, int64_t channel_axis,
                 const Arrange& arrange) {
    const Operand output = output_of(operands_);
    std::vector<Operand> all = inputs_of(operands_);
    all.erase(all.begin(), all.begin() + static_cast<int64_t>(std::min(all.size(), kBiasInput)));
    if (epilogue) {
      all[0].layout.sizes.resize(output.layout.rank() - channel_axis, 1);
      all[0].layout.strides.resize(all[0].layout.sizes.size(), 0);
    }
    all.push_back(output);
    Layouts layouts;
    std::vector<std::string> offsets;
    std::vector<std::string> values;
    std::string store;
    for (const Operand& operand : all) {
      const std::string name = fmt::format("y{}", layouts.size());
      source.add_operand(name, operand);
      layouts.push_back(arrange(broadcast_layout(operand.layout, output.layout.sizes)));
      source.add_value(name + "_column", layouts.back().strides.back());
      store +=
          fmt::format("Index {} = column * {}_column; ", offsets.emplace_back(name + "_at"), name);
      values.push_back(converted(fmt::format("{0}[{0}_at]", name), operand.layout.dtype, compute_));
    }
    const LoopNest groups(layouts, axis_range(0, group_rank));
    const LoopNest rows(layouts, axis_range(group_rank, layouts[0].rank() - 1));
    if (groups.iterations() > 1) store += source.offsets_at("group", groups, offsets);
    store += source.offsets_at("row", rows, offsets);
    values[0] = epilogue ? "sum + " + values[0] : "sum";
    store +=
        source.evaluate(epilogue ? *epilogue : *identity_program(), compute_, values, "result");
    source.define("STORE", store + fmt::format(" y{0}[y{0}_at] = {1};", all.size() - 1,
                                               converted("result", compute_, output.layout.dtype)));
    groups_ = groups.iterations();
    rows_ = rows.iterations();
    columns_ = layouts[0].sizes.back();
    source.add_value("rows", rows_);
    source.add_value("columns", columns_);
  }

  // `groups` has the layouts of the input and the weights along the group axes.
  KernelPtr finish_tiled(const Layouts& groups, int64_t channels) {
    source.add_value("channels", channels);
    source.define("FIND_GROUP",
                  source.offsets_at("group", LoopNest(groups, axis_range(0, groups[0].rank())),
                                    std::vector<std::string>{"input_at", "weights_at"}));
    return sequence_of({source.finish(groups_ * ceil_div(rows_, kTile) * ceil_div(columns_, kTile),
                                      kTiled, kMacros)});
  }

  KernelPtr finish_channelwise(const std::string& identity, std::string_view accumulate) {
    source.define("IDENTITY", identity);
    source.define("ACCUMULATE", accumulate);
    return sequence_of({source.finish(groups_for(rows_ * columns_), kChannelwise, kMacros)});
  }

  // Adds the rows and the store for an input and an output of [batch, channels, spatial...].
  void add_images(const ProgramPtr& epilogue, int64_t groups) {
    const Layout& input = operands_.inputs[0];
    add_input_rows(permuted_layout(input, {0}), input.strides[1]);
    add_store(epilogue, 1, 1, [&](const Layout& layout) {
      Layout arranged = permuted_layout(layout, channels_last_order(layout.rank()));
      arranged.sizes.back() /= groups;
      arranged.sizes.insert(0, groups);
      arranged.strides.insert(0, arranged.sizes.back() * arranged.strides.back());
      return arranged;
    });
  }

  Source source;

 private:
  const Operands& operands_;
  DType compute_;
  int64_t groups_ = 0;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
};

// The layout without its last `dropped` axes, broadcast to the output's first `count`.
Layout leading_axes(const Layout& layout, int64_t dropped, const Layout& output, int64_t count) {
  return broadcast_layout(permuted_layout(layout, axis_range(0, layout.rank() - dropped)),
                          Ints(output.sizes.begin(), output.sizes.begin() + count));
}

// A fused matmul by the library, with a second launch that applies the bias and the epilogue. Sums
// of 16-bit floats wait for it in float32, so that they are rounded only once. The library cannot
// read panels, so the kernel derives a plain [K, N] matrix from them.
KernelPtr prepare_fused_blas(const Operands& operands, const Program& epilogue) {
  if (!operands.is_constant(kWeightsInput)) return nullptr;
  // From [1, panel, K, lane] to [1, K, panel, lane], whose rows end in the last panel's padding.
  const Layout by_row = permuted_layout(operands.inputs[kWeightsInput], {0, 2, 1, 3});
  const Layout unpacked = contiguous_layout(by_row.dtype, by_row.sizes);
  const Operand output = output_of(operands);
  const Layout matrix{.dtype = unpacked.dtype,
                      .sizes = {unpacked.sizes[1], output.layout.sizes.back()},
                      .strides = {unpacked.strides[1], 1}};
  const DType compute = compute_type(output.layout.dtype);
  const bool is_in_place = compute == output.layout.dtype;
  Operand sums = output;
  if (!is_in_place) sums.layout = contiguous_layout(compute, output.layout.sizes);
  KernelPtr gemm = prepare_blas(*operands.gpu, operands.inputs[0], matrix, sums.layout);
  if (!gemm) return nullptr;
  if (!is_in_place) sums.slot = {Slot::scratch, 0, static_cast<int64_t>(gemm->scratch_bytes())};
  const size_t scratch_bytes = gemm->scratch_bytes() + (is_in_place ? 0 : sums.layout.bytes());

  std::vector<Operand> inputs = inputs_of(operands);
  std::rotate(inputs.begin() + kBiasInput, inputs.begin() + kBiasInput + 1, inputs.end());
  inputs.erase(inputs.begin());
  inputs[0] = sums;  // then the epilogue's further inputs, and last the bias
  std::vector<Expr> arguments = input_exprs(epilogue.input_count());
  arguments[0] = arguments[0] + Expr::input(epilogue.input_count());
  const ProgramPtr biased =
      make_program(epilogue.name(), epilogue.input_count() + 1, epilogue(arguments));
  KernelPtr finish = sequence_of({dispatch_program(operands, *biased, compute, inputs, output)});
  if (!finish) return nullptr;

  KernelPtr kernel = kernel_of(
      [gemm = std::move(gemm), finish = std::move(finish), slot = sums.slot](const Launch& launch) {
        const Address target = slot.in(launch);
        gemm->run({launch.inputs, {&target, 1}, launch.scratch, launch.stream});
        finish->run(launch);
      },
      scratch_bytes);
  kernel->derive({.input = kWeightsInput,
                  .tag = "row-major weights",
                  .layout = unpacked,
                  .make = std::make_unique<cpu::ElementwiseKernel>(
                      identity_program(), compute_type(by_row.dtype), Layouts{by_row}, unpacked)});
  return kernel;
}

}  // namespace

KernelPtr prepare_matmul(const Operands& operands, const ProgramPtr& epilogue) {
  if (is_for_blas(operands)) {
    // If that gives null, the fused matmul's body runs, whose plain matmul comes back here.
    if (epilogue) return prepare_fused_blas(operands, *epilogue);
    KernelPtr kernel =
        prepare_blas(*operands.gpu, operands.inputs[0], operands.inputs[1], operands.outputs[0]);
    if (kernel) return kernel;
  }
  const Layout& input = operands.inputs[0];
  const Layout& weights = operands.inputs[1];
  const Layout& output = operands.outputs[0];
  const int64_t last = weights.strides.back();
  // With one matrix of weights, the whole batch is one tall matrix of rows.
  const int64_t group_rank = epilogue || weights.rank() == 2 ? 0 : output.rank() - 2;
  const Layout starts = leading_axes(input, 1, output, output.rank() - 1);

  GemmBuilder builder(operands, compute_type(output.dtype));
  builder.add_weights({.panel = epilogue ? weights.strides[1] : kPanelWidth * last,
                       .lane = last,
                       .channel = *(weights.strides.end() - 2)},
                      {});
  builder.add_input_rows(permuted_layout(starts, axis_range(group_rank, starts.rank())),
                         input.strides.back());
  builder.add_store(epilogue, group_rank, output.rank() - 1,
                    [](const Layout& layout) { return layout; });
  return builder.finish_tiled(
      {permuted_layout(starts, axis_range(0, group_rank)),
       group_rank == 0 ? Layout{} : leading_axes(weights, 2, output, group_rank)},
      input.sizes.back());
}

KernelPtr prepare_conv(const ConvProblem& problem, const Operands& operands) {
  const Layout& input = operands.inputs[0];
  const Ints& strides = operands.inputs[1].strides;
  const Layout& output = operands.outputs[0];
  const bool is_packed = problem.epilogue != nullptr;
  GemmBuilder builder(operands, compute_type(output.dtype));
  builder.add_weights(is_packed ? WeightStrides{.panel = strides[1],
                                                .lane = strides.back(),
                                                .channel = *(strides.end() - 2),
                                                .window = {strides.begin() + 2, strides.end() - 2}}
                                : WeightStrides{.panel = kPanelWidth * strides[0],
                                                .lane = strides[0],
                                                .channel = strides[1],
                                                .window = strides},
                      problem.window);
  if (is_depthwise(problem.groups, input.sizes[1], output.sizes[1])) {
    builder.add_images(problem.epilogue, 1);
    return builder.finish_channelwise(
        "0", "sum = fma(element, WEIGHT(TAP_IN_WEIGHTS + COLUMN_IN_WEIGHTS(column)), sum);");
  }
  builder.add_images(problem.epilogue, problem.groups);
  const int64_t channels = input.sizes[1] / problem.groups;
  const int64_t group_stride = strides[0] * (is_packed ? 1 : output.sizes[1] / problem.groups);
  return builder.finish_tiled({{input.dtype, {problem.groups}, {channels * input.strides[1]}},
                               {input.dtype, {problem.groups}, {group_stride}}},
                              channels);
}

KernelPtr prepare_pool(Pooling kind, const Window& window, const Operands& operands) {
  const DType compute = compute_type(operands.outputs[0].dtype);
  GemmBuilder builder(operands, compute);
  builder.add_window(window);
  builder.add_images(nullptr, 1);
  if (kind == Pooling::sum) return builder.finish_channelwise("0", "sum += element;");
  return builder.finish_channelwise(literal(-INFINITY, compute),
                                    "if (sum < element || element != element) sum = element;");
}

}  // namespace upslope::gpu
