#include "ops/recurrent/recurrent.h"

#include <algorithm>
#include <utility>

#include "core/dtype.h"
#include "core/error.h"
#include "ops/elementwise/elementwise.h"
#include "ops/gemm/matmul.h"
#include "ops/movement/views.h"
#include "ops/recurrent/recurrence.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

using Kind = RecurrentCell::Kind;

// The kernel packs the weights, which takes about as long as two products of a few rows.
constexpr size_t kMinStepsForKernel = 3;

std::vector<Tensor> gates_of(const Tensor& sums, int64_t count) {
  return split(sums, Shape(count, floor_div(sums.dim(-1), count)), -1);
}

Tensors lstm_step(const Tensor& sums, const Tensor& old_cell) {
  static const auto update =
      make_program<4>("lstm_cell", [](const Expr& i, const Expr& f, const Expr& g, const Expr& c) {
        return scalar::sigmoid(f) * c + scalar::sigmoid(i) * scalar::tanh(g);
      });
  static const auto emit = make_program<2>("lstm_output", [](const Expr& o, const Expr& c) {
    return scalar::sigmoid(o) * scalar::tanh(c);
  });
  const std::vector<Tensor> gates = gates_of(sums, 4);
  const Tensor cell = elementwise(update, {gates[0], gates[1], gates[2], old_cell}, sums.dtype());
  return {elementwise(emit, {gates[3], cell}, sums.dtype()), cell};
}

Tensor gru_step(const Tensor& input_term, const Tensor& hidden_term, const Tensor& hidden) {
  static const auto propose = make_program<4>(
      "gru_candidate", [](const Expr& xr, const Expr& hr, const Expr& xn, const Expr& hn) {
        return scalar::tanh(xn + scalar::sigmoid(xr + hr) * hn);
      });
  static const auto update = make_program<4>(
      "gru_update", [](const Expr& xz, const Expr& hz, const Expr& n, const Expr& h) {
        return n + scalar::sigmoid(xz + hz) * (h - n);
      });
  const std::vector<Tensor> x = gates_of(input_term, 3);
  const std::vector<Tensor> h = gates_of(hidden_term, 3);
  const Tensor candidate = elementwise(propose, {x[0], h[0], x[2], h[2]}, input_term.dtype());
  return elementwise(update, {x[1], h[1], candidate, hidden}, input_term.dtype());
}

// The states of sequences of different lengths. Those that have no element at the present time are
// set aside.
struct LiveState {
  Tensors parts;
  Dim live_rows;
  std::vector<Tensor> idle;

  void resize(Dim rows) {
    const Dim before = std::exchange(live_rows, rows);
    if (rows == before) return;
    if (surely_less(rows, before)) {
      for (Tensor& part : parts) {
        const std::vector<Tensor> pieces = split(part, {rows, before - rows});
        part = pieces[0];
        idle.push_back(pieces[1]);
      }
      return;
    }
    for (size_t i = parts.size(); i-- > 0; idle.pop_back()) parts[i] = cat({parts[i], idle.back()});
  }
};

// x is [rows, width].
Tensors run_steps(RecurrentCell cell, const Tensor& x, const Tensors& state, const Steps& steps) {
  const auto is_on_cpu = [](const Tensor& t) { return !t.defined() || is_cpu(device_of(t)); };
  Tensors all{x, cell.input_weights, cell.hidden_weights, cell.input_bias, cell.hidden_bias};
  all.append(state.begin(), state.end());
  if (tracer() != nullptr || !std::ranges::all_of(all, is_on_cpu) || cell.projection.defined() ||
      steps.batch_sizes.size() < kMinStepsForKernel) {
    return unrolled_steps(cell, x, state, steps);
  }
  for (Tensor* bias : {&cell.input_bias, &cell.hidden_bias}) {
    if (!bias->defined()) *bias = zeros({cell.hidden_weights.dim(0)}, x.dtype());
  }
  return Recurrence{cell, x, state, steps}.call();
}

void check_batch_sizes(const Tensor& x, const Shape& batch_sizes) {
  const Ints sizes = to_sizes(batch_sizes);
  if (!std::ranges::is_sorted(sizes, std::greater()) || sizes.back() < 1)
    fail("the batch sizes {} of packed sequences must be positive, and never grow", batch_sizes);
  Dim rows = 0;
  for (const int64_t size : sizes) rows = rows + size;
  if (x.rank() != 2 || surely_differ(x.dim(0), rows))
    fail("the data of these packed sequences must be [{}, width], not {}", rows, x.shape());
}

// Broadcasting would hide most of these mistakes.
void check_shapes(const RecurrentCell& cell, const Tensor& x, const Tensors& state, Dim batch) {
  const auto check = [](const char* name, const Tensor& tensor, const Shape& shape) {
    if (tensor.defined() && !may_be_equal(tensor.shape(), shape))
      fail("a recurrent layer's {} must be {}, not {}", name, shape, tensor.shape());
  };
  if (state.size() != (cell.kind == Kind::lstm ? 2 : 1))
    fail("an LSTM's state is two tensors, and any other recurrent layer's is one");
  const Dim size = cell.size();
  const Dim gates = size * gate_count(cell.kind);
  const Dim output = cell.projection.defined() ? cell.projection.dim(0) : size;
  const Dim width = cell.input_weights.dim(-1);
  if (surely_differ(x.dim(-1), width))
    fail("a recurrent layer's input has {} features, but its input_size is {}", x.dim(-1), width);
  check("weight_ih", cell.input_weights, {gates, width});
  check("weight_hh", cell.hidden_weights, {gates, output});
  check("bias_ih", cell.input_bias, {gates});
  check("bias_hh", cell.hidden_bias, {gates});
  check("weight_hr", cell.projection, {output, size});
  check("hidden state", state[0], {batch, output});
  if (state.size() > 1) check("cell state", state[1], {batch, size});
}

}  // namespace

int64_t gate_count(Kind kind) {
  if (kind == Kind::lstm) return 4;
  return kind == Kind::gru ? 3 : 1;
}

Dim RecurrentCell::size() const { return floor_div(hidden_weights.dim(0), gate_count(kind)); }

Tensor RecurrentCell::input_term(const Tensor& x) const {
  return linear(x, input_weights, input_bias);
}

Tensors RecurrentCell::next_state(const Tensor& term, const Tensors& state) const {
  const Tensor hidden_term = linear(state[0], hidden_weights, hidden_bias);
  Tensors next;
  if (kind == Kind::lstm) {
    next = lstm_step(term + hidden_term, state[1]);
  } else if (kind == Kind::gru) {
    next = {gru_step(term, hidden_term, state[0])};
  } else {
    next = {kind == Kind::relu ? relu(term + hidden_term) : tanh(term + hidden_term)};
  }
  if (projection.defined()) next[0] = linear(next[0], projection, {});
  return next;
}

Tensors unrolled_steps(const RecurrentCell& cell, const Tensor& x, const Tensors& state,
                       const Steps& steps) {
  // Unlike slices, a split has one concatenation as its gradient.
  const std::vector<Tensor> terms = split(cell.input_term(x), steps.batch_sizes);
  std::vector<Tensor> outputs(terms.size());
  LiveState live{state, steps.batch_sizes[0], {}};
  const auto visit = [&](size_t time, bool computes) {
    live.resize(steps.batch_sizes[time]);
    if (!computes) return;
    live.parts = cell.next_state(terms[time], live.parts);
    outputs[time] = live.parts[0];
  };
  // Time goes out to the end of the longest sequence and back. One of the two ways is computed, and
  // the other only puts the rows in place.
  for (size_t time = 0; time < terms.size(); ++time) visit(time, !steps.is_reversed);
  for (size_t time = terms.size(); time-- > 0;) visit(time, steps.is_reversed);
  live.parts.insert(0, cat(outputs));
  return live.parts;
}

Tensors recurrent_layer(const RecurrentCell& cell, const Tensor& x, const Tensors& state,
                        Steps steps) {
  const bool is_packed = !steps.batch_sizes.empty();
  if (is_packed) {
    check_batch_sizes(x, steps.batch_sizes);
  } else if (x.rank() != 3 || x.size(0) == 0) {
    fail("a recurrent layer needs [time, batch, width] with at least one time, not {}", x.shape());
  }
  if (!is_packed) steps.batch_sizes = Shape(x.size(0), x.dim(1));
  const Dim batch = steps.batch_sizes[0];
  check_shapes(cell, x, state, batch);

  // 16-bit floats are rounded only at the end, so that the errors do not add up over time.
  const DType dtype = floating_type(promote(x.dtype(), cell.input_weights.dtype()));
  const auto widened = [&](const Tensor& t) {
    return t.defined() ? cast(t, compute_type(dtype)) : t;
  };
  const RecurrentCell wide{cell.kind,
                           widened(cell.input_weights),
                           widened(cell.hidden_weights),
                           widened(cell.input_bias),
                           widened(cell.hidden_bias),
                           widened(cell.projection)};
  Tensors start;
  for (const Tensor& part : state) start.push_back(widened(require_size(part, 0, batch)));
  Tensors results = run_steps(wide, widened(flatten(x, 0, -2)), start, steps);
  if (!is_packed) results[0] = reshape(results[0], {x.dim(0), x.dim(1), results[0].dim(1)});
  for (Tensor& result : results) result = cast(result, dtype);
  return results;
}

}  // namespace upslope
