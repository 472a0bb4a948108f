#include "frontends/onnx/lower/chooser.h"

#include <algorithm>

#include "ops/control.h"

namespace upslope::onnx {

// The names that the builder makes up differ between attempts.
Question Chooser::ask(std::optional<Dim> formula, bool guess, int64_t part) {
  if (!formula || !follows_from_inputs(*formula))
    return {fmt::format("node {}, {}", node_, part), guess};
  const Dim answer = fed_sizes_.apply(*formula);
  return {to_string(*formula), answer.is_number() ? answer != 0 : guess};
}

bool Chooser::choose(const Question& question, const Tensor& condition,
                     const std::string& message) {
  const auto& [name, guess] = question;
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
