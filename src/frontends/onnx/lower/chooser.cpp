#include "frontends/onnx/lower/chooser.h"

#include <algorithm>

#include "ops/control.h"

namespace upslope::onnx {

// The names that the builder makes up differ between attempts.
std::string Chooser::name_for(std::optional<Dim> formula, int64_t part) const {
  return formula && follows_from_inputs(*formula) ? to_string(*formula)
                                                  : fmt::format("node {}, {}", node_, part);
}

bool Chooser::choose(const std::string& name, const Tensor& condition, bool guess,
                     const std::string& message) {
  bool answer = guess;
  if (const auto given = given_.find(name); given != given_.end()) {
    answer = given->second;
  } else if (const auto made = std::ranges::find(guesses_, name, &ChoiceList::value_type::first);
             made != guesses_.end()) {
    answer = made->second;
  } else {
    guesses_.emplace_back(name, guess);
  }
  call(kCheckOp, {&condition, 1},
       {{"expected", int64_t{answer}}, {"message", message}, {"choice", name}});
  return answer;
}

Dim equality_of(Dim a, Dim b) { return 1 - min(max(a - b, b - a), 1); }

bool follows_from_inputs(Dim size) {
  return std::ranges::none_of(names_in(size),
                              [](Dim name) { return parts_of(name).name.starts_with('?'); });
}

}  // namespace upslope::onnx
