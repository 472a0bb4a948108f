#include <cstdio>

#include "jit/jit.h"
#include "upslope/jit.h"

namespace upslope {
namespace {

class CppHost final : public jit::Host {
 public:
  CppHost(const std::function<Tensors(const Tensors&)>& function, const Tensors& arguments)
      : function_(function), arguments_(arguments) {}

  jit::Results call() override { return {function_(arguments_)}; }
  void warn(const std::string& message) override { fmt::print(stderr, "upslope: {}\n", message); }

 private:
  const std::function<Tensors(const Tensors&)>& function_;
  const Tensors& arguments_;
};

}  // namespace

struct Jit::State {
  std::function<Tensors(const Tensors&)> function;
  bool falls_back = false;
  jit::Cache cache;
};

Jit::Jit(std::function<Tensors(const Tensors&)> function, bool fallback)
    : state_(std::make_shared<State>()) {
  if (!function) fail("jit: the function is empty");
  state_->function = std::move(function);
  state_->falls_back = fallback;
}

Tensors Jit::operator()(const Tensors& arguments) const {
  if (jit::is_suspended() || state_->cache.is_eager()) return state_->function(arguments);
  CppHost host(state_->function, arguments);
  host.falls_back = state_->falls_back;
  return state_->cache.call(host, arguments).tensors;
}

std::string Jit::explain() const { return state_->cache.explain(); }

}  // namespace upslope
