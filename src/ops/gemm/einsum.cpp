// Contracts the operands two at a time. Each pair is permuted and reshaped into a batched matmul.
#include "ops/gemm/einsum.h"

#include <algorithm>

#include "core/dtype.h"
#include "core/error.h"
#include "ops/creation.h"
#include "ops/movement/movement.h"
#include "upslope/ops.h"

namespace upslope {
namespace {

// A letter's code; or, for an axis under "...", its negative position from the end of those.
using Labels = Ints;

struct Term {
  Tensor tensor;
  Labels labels;

  int64_t axis_of(int64_t label) const { return std::ranges::find(labels, label) - labels.begin(); }

  Tensor arranged(const Labels& wanted) const {
    Ints order;
    for (const int64_t label : wanted) order.push_back(axis_of(label));
    return permute(tensor, order);
  }

  Shape sizes_of(const Labels& wanted) const {
    Shape sizes;
    for (const int64_t label : wanted) sizes.push_back(tensor.dim(axis_of(label)));
    return sizes;
  }
};

bool has(const Labels& labels, int64_t label) { return std::ranges::count(labels, label) > 0; }

template <typename List>
List joined(List first, const List& second, const List& third = {}) {
  first.append(second.begin(), second.end());
  first.append(third.begin(), third.end());
  return first;
}

Labels parse_labels(std::string_view text, int64_t ellipsis_axes) {
  Labels labels;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i).starts_with("...")) {
      labels = joined(labels, axis_range(-ellipsis_axes, 0));
      i += 2;
    } else if (std::isalpha(static_cast<unsigned char>(text[i])) != 0) {
      labels.push_back(text[i]);
    } else {
      fail("einsum: '{}' has something other than letters and '...'", text);
    }
  }
  return labels;
}

// Takes the diagonal of axes that share a label, and sums over the labels that nothing needs.
Term simplified(Term term, const Labels& needed) {
  for (int64_t axis = std::ssize(term.labels) - 1; axis >= 0; --axis) {
    const int64_t label = term.labels[axis];
    const int64_t first = term.axis_of(label);
    if (first < axis) {
      if (surely_differ(term.tensor.dim(first), term.tensor.dim(axis))) {
        fail("einsum: the axes of {} that share a letter differ in size", term.tensor.shape());
      }
      const Tensor steps = arange(term.tensor.dim(axis));
      const Tensor leading = movedim(movedim(term.tensor, first, 0), axis, 1);
      term.tensor = movedim(gather_slices(leading, Tensors{steps, steps}), 0, first);
      term.labels.erase(axis);
    } else if (!has(needed, label)) {
      term.tensor = sum(term.tensor, {axis});
      term.labels.erase(axis);
    }
  }
  return term;
}

// The labels of both terms that are still `needed` are the batch, and the others of both are K.
Term contracted(const Term& a, const Term& b, const Labels& needed) {
  Labels batch;
  Labels inner;
  Labels left;
  Labels right;
  for (const int64_t label : a.labels) {
    (!has(b.labels, label) ? left : has(needed, label) ? batch : inner).push_back(label);
  }
  for (const int64_t label : b.labels) {
    if (!has(a.labels, label)) right.push_back(label);
  }
  const Shape inner_sizes = broadcast_shapes("einsum", a.sizes_of(inner), b.sizes_of(inner));
  const auto as_matrices = [&](const Term& term, const Labels& free) {
    const Tensor whole = expand(term.arranged(joined(batch, free, inner)),
                                joined(term.sizes_of(batch), term.sizes_of(free), inner_sizes));
    return reshape(
        whole, joined(term.sizes_of(batch), {product(term.sizes_of(free)), product(inner_sizes)}));
  };
  const Tensor result = matmul(as_matrices(a, left), transpose(as_matrices(b, right), -2, -1));
  Shape shape = result.shape();
  shape.resize(batch.size());
  return {reshape(result, joined(shape, a.sizes_of(left), b.sizes_of(right))),
          joined(batch, left, right)};
}

Labels output_labels(const std::string& text, size_t arrow, const Labels& all) {
  const int64_t ellipsis_axes = all.empty() ? 0 : std::max<int64_t>(-std::ranges::min(all), 0);
  if (arrow == std::string::npos) {
    Labels once = axis_range(-ellipsis_axes, 0);
    for (const int64_t label : all) {
      if (label > 0 && std::ranges::count(all, label) == 1) once.push_back(label);
    }
    std::ranges::sort(once);
    return once;
  }
  Labels labels = parse_labels(text.substr(arrow + 2), ellipsis_axes);
  for (const int64_t label : labels) {
    if (!has(all, label) || std::ranges::count(labels, label) > 1) {
      fail("einsum: the result of '{}' repeats a letter, or has one that no input has", text);
    }
  }
  return labels;
}

}  // namespace

Tensor einsum(std::string_view equation, TensorSpan operands) {
  const Tensor result = widening_einsum(equation, operands);
  DType dtype = operands[0].dtype();
  for (const Tensor& operand : operands) dtype = promote(dtype, operand.dtype());
  return cast(result, dtype);
}

Tensor widening_einsum(std::string_view equation, TensorSpan operands) {
  std::string text(equation);
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  std::string_view rest = std::string_view(text).substr(0, arrow);
  if (std::ranges::count(rest, ',') + 1 != std::ssize(operands)) {
    fail("einsum: '{}' is not for {} tensor(s)", equation, operands.size());
  }
  std::vector<Term> terms;
  Labels all;
  for (const Tensor& operand : operands) {
    const std::string_view part = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(part.size() + 1, rest.size()));
    terms.push_back({operand, parse_labels(part, operand.rank() - std::ssize(part) + 3)});
    if (std::ssize(terms.back().labels) != operand.rank()) {
      fail("einsum: '{}' does not fit the shape {}", part, operand.shape());
    }
    all = joined(all, terms.back().labels);
  }
  const Labels output = output_labels(text, arrow, all);
  Term result = terms[0];
  for (size_t next = 1; next < terms.size(); ++next) {
    Labels needed = output;
    for (const Term& later : std::span(terms).subspan(next + 1))
      needed = joined(needed, later.labels);
    result = contracted(simplified(result, joined(needed, terms[next].labels)),
                        simplified(terms[next], joined(needed, result.labels)), needed);
  }
  return simplified(result, output).arranged(output);
}

}  // namespace upslope
