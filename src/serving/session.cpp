// A session feeds some of a model's outputs back to it. Most state is simply kept from one run to
// the next. Key-value caches instead lie in buffers with room to spare, which each run extends in
// place; it writes only past their length, so a run that fails has changed nothing.
#include <algorithm>
#include <atomic>
#include <bit>

#include "core/host_memory.h"
#include "core/interrupt.h"
#include "ops/elementwise/elementwise.h"
#include "serving/session_graph.h"
#include "serving/variants.h"
#include "upslope/model.h"
#include "upslope/ops.h"

namespace upslope {

// An output, and the input that it feeds.
struct StateLink {
  size_t output;
  size_t input;
};

namespace {

constexpr std::string_view kPresent = "present.";
constexpr std::string_view kPast = "past_key_values.";
constexpr int64_t kMinCapacity = 256;

std::vector<StateLink> find_links(const Graph& graph, const SessionOptions& options) {
  std::map<std::string, std::string> state = options.state.value_or(Metadata());
  for (size_t i = 0; !options.state && i < graph.outputs.size(); ++i) {
    const std::string& name = graph.outputs[i].name;
    if (name.starts_with(kPresent)) state[name] = std::string(kPast) + name.substr(kPresent.size());
  }
  if (!options.state && state.empty()) {
    fail(
        "no output of the model is named '{}*'; give `state`, which maps each output to the input "
        "that it feeds",
        kPresent);
  }
  std::vector<StateLink> links;
  for (const auto& [output_name, input_name] : state) {
    const size_t output = output_index(graph, output_name);
    const size_t input = input_index(graph, input_name);
    const TensorType& from = graph.values[graph.outputs[output].value].type;
    const TensorType& to = graph.values[graph.inputs[input]].type;
    const auto may_fit = [](Dim made, Dim taken) {
      return !taken.is_number() || !surely_differ(made, taken);
    };
    if (from.dtype != to.dtype || !std::ranges::equal(from.shape, to.shape, may_fit)) {
      fail("output '{}' is {} {}, so it cannot feed input '{}', which is {} {}", output_name,
           from.dtype, from.shape, input_name, to.dtype, to.shape);
    }
    if (std::ranges::count(links, input, &StateLink::input) > 0)
      fail("two outputs feed input '{}'", input_name);
    links.push_back({.output = output, .input = input});
  }
  return links;
}

// Only the pages that have been written take memory, so a generous capacity costs little.
Tensor allocate_cache(const Layout& layout, Device& device) {
  if (!is_cpu(device)) return allocate_tensor(layout, device);
  const std::shared_ptr<void> pages = reserve_pages(layout.bytes());
  return borrow_tensor(pages.get(), layout, pages);
}

}  // namespace

class Session::State {
 public:
  State(std::shared_ptr<const Variants> model, const SessionOptions& options)
      : model_(std::move(model)),
        graph_(model_->first().graph()),
        links_(find_links(graph_, options)),
        held_(links_.size()) {
    for (const StateLink& link : links_) state_outputs_.insert(graph_.outputs[link.output].name);
    for (const auto& [name, id] : graph_.outputs) {
      if (options.last_position && !state_outputs_.contains(name) &&
          has_positions(graph_.values[id].type))
        cut_outputs_.insert(name);
    }
    if (options.last_position && cut_outputs_.empty())
      fail("last_position needs an output of [batch, length, width], and the model has none");
    if (can_rewrite_for_sessions(graph_)) derive_executable(options.float16_cache);
    if (options.float16_cache && caches_.empty())
      fail("float16_cache needs a key-value cache that can grow in place, and the model has none");
  }

  std::vector<Tensor> run(const Feed& feed) {
    const Turn turn(is_busy_);
    Tensors inputs(graph_.inputs.size());
    for (const auto& [name, tensor] : feed) inputs[input_index(graph_, name)] = tensor;
    std::vector<Held> next = state_for(inputs);
    const Variants::Result result =
        executable_ ? run_derived(std::move(inputs), next) : model_->run(named(inputs));

    const Graph& ran = result.variant->graph();
    for (size_t i = caches_.size(); i < links_.size(); ++i) {
      const std::string& name = graph_.outputs[links_[i].output].name;
      const Tensor& output = result.outputs[output_index(ran, name)];
      // A merged decoder gives an empty one for the encoder's keys, which it has only read.
      if (output.numel() > 0 || !name.starts_with(kPresent)) {
        next[i].tensor = output;
      } else if (feed.contains(input_of(links_[i]).name)) {
        next[i].tensor = clone(next[i].tensor);  // the caller may change its own
      }
    }
    std::vector<Tensor> outputs;
    for (size_t i = 0; i < ran.outputs.size(); ++i) {
      const std::string& name = ran.outputs[i].name;
      const Tensor& output = result.outputs[i];
      if (state_outputs_.contains(name)) continue;
      const bool is_cut = cut_outputs_.contains(name) && output.size(1) > 1;
      outputs.push_back(is_cut ? clone(narrow(output, 1, output.dim(1) - 1, 1)) : output);
    }
    // A host would otherwise raise its interrupt once this has returned, and lose the outputs.
    check_interrupt_now();
    held_ = std::move(next);
    if (!caches_.empty()) filled_ = result.outputs.back();
    return outputs;
  }

  void reset() {
    const Turn turn(is_busy_);
    held_.assign(links_.size(), {});
  }

 private:
  struct Held {
    Tensor tensor;           // undefined before the first run
    int64_t length = 0;      // of a cache that grows in place, along axis 2
    bool is_buffer = false;  // the tensor is this session's own, and may be written past `length`
  };

  // Waiting instead would hide a mistake, since the order of runs decides their results.
  struct Turn {
    explicit Turn(std::atomic<bool>& flag) : flag(flag) {
      if (flag.exchange(true)) fail("this session is running already; give each thread its own");
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { flag = false; }

    std::atomic<bool>& flag;
  };

  const Value& input_of(const StateLink& link) const {
    return graph_.values[graph_.inputs[link.input]];
  }

  void derive_executable(bool uses_float16) {
    std::vector<CachePorts> caches = find_growable_caches(graph_);
    const auto link_of = [&](const CachePorts& cache) {
      return std::ranges::find_if(links_, [&](const StateLink& link) {
        return link.input == cache.input && link.output == cache.output;
      });
    };
    if (std::ranges::any_of(caches,
                            [&](const auto& cache) { return link_of(cache) == links_.end(); }))
      caches.clear();
    if (caches.empty() && cut_outputs_.empty()) return;
    for (size_t i = 0; i < caches.size(); ++i) std::swap(links_[i], *link_of(caches[i]));
    caches_ = caches;
    if (!caches.empty()) counted_mask_ = find_counted_mask(graph_);
    state_outputs_.insert(kFilledName);
    executable_ = model_->derived(
        fmt::format("{}:{}:{}", caches.size(), uses_float16, join(cut_outputs_)), [&] {
          return with_last_positions(with_cache_buffers(graph_, caches, uses_float16),
                                     cut_outputs_);
        });
  }

  // The named sizes of the inputs that are there.
  DimBindings sizes_in(const Tensors& inputs) const {
    DimBindings sizes;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Shape& declared = graph_.values[graph_.inputs[i]].type.shape;
      if (!inputs[i].defined() || inputs[i].rank() != std::ssize(declared)) continue;
      for (int64_t axis = 0; axis < inputs[i].rank(); ++axis) {
        if (parts_of(sizes.apply(declared[axis])).op == DimOp::name)
          sizes.bind(declared[axis], inputs[i].dim(axis));
      }
    }
    return sizes;
  }

  // Zeros. An open size is that of a fed input with its name, or else the output's. Failing both,
  // it is 0 if it grows, and otherwise is taken for the batch size.
  Tensor first_state(const StateLink& link, const Tensors& fed, DimBindings& sizes) const {
    const auto& [name, type, constant] = input_of(link);
    const Shape& output = graph_.values[graph_.outputs[link.output].value].type.shape;
    const auto* batched =
        std::ranges::find_if(fed, [](const Tensor& x) { return x.defined() && x.rank() > 1; });
    Shape shape = sizes.apply(type.shape);
    for (int64_t axis = 0; axis < type.rank(); ++axis) {
      if (shape[axis].is_number()) continue;
      const Dim made = sizes.apply(output[axis]);
      const bool grows =
          (made != shape[axis] && std::ranges::count(names_in(made), shape[axis]) > 0) ||
          (name.starts_with(kPast) && axis == type.rank() - 2);
      shape[axis] = grows                  ? 0
                    : made.is_number()     ? made
                    : batched != fed.end() ? batched->dim(0)
                                           : 1;
    }
    return zeros(shape, type.dtype);
  }

  // Fills in the state's inputs, except those that the caller feeds, and returns all of them.
  std::vector<Held> state_for(Tensors& inputs) const {
    const Tensors fed = inputs;
    DimBindings sizes = sizes_in(fed);
    std::vector<Held> state = held_;
    for (size_t i = 0; i < links_.size(); ++i) {
      const Tensor& given = fed[links_[i].input];
      if (given.defined() || !state[i].tensor.defined()) {
        const Tensor start = given.defined() ? given : first_state(links_[i], fed, sizes);
        state[i] = {.tensor = start, .length = start.rank() == 4 ? start.size(2) : 0};
      } else if (i < caches_.size()) {
        check_batch(links_[i], state[i].tensor, sizes);
      }
      inputs[links_[i].input] = state[i].tensor;
    }
    return state;
  }

  void check_batch(const StateLink& link, const Tensor& held, DimBindings& sizes) const {
    const Dim batch = sizes.apply(input_of(link).type.shape[0]);
    if (surely_differ(batch, held.dim(0)))
      fail("the session holds {} sequence(s), but the inputs have {}; call reset() first",
           held.dim(0), batch);
  }

  Feed named(const Tensors& inputs) const {
    Feed feed;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].defined()) feed[graph_.values[graph_.inputs[i]].name] = inputs[i];
    }
    return feed;
  }

  Variants::Result run_derived(Tensors inputs, std::vector<Held>& state) {
    // The caller's inputs are checked as the model itself would check them.
    if (!std::ranges::all_of(inputs, &Tensor::defined)) in_graph_order(graph_, named(inputs));
    TensorTypes types;
    for (const Tensor& input : inputs) types.push_back(type_of(input));
    for (size_t i = 0; i < caches_.size(); ++i) {
      if (!state[i].is_buffer) continue;
      types[links_[i].input].dtype = input_of(links_[i]).type.dtype;
      types[links_[i].input].shape[2] = state[i].length;
    }
    DimBindings sizes = bind_sizes(graph_, types);

    if (counted_mask_ && state[0].length == 0) check_padding(inputs[*counted_mask_]);
    Ints lengths;
    for (size_t i = 0; i < caches_.size(); ++i)
      lengths.push_back(length_after(caches_[i], state[i], sizes));
    const int64_t longest = lengths.empty() ? 0 : std::ranges::max(lengths);
    if (longest > capacity_ || std::ranges::none_of(state, &Held::is_buffer))
      capacity_ = std::bit_ceil<uint64_t>(std::max(longest + longest / 4, kMinCapacity));
    // What a past that the caller feeds holds for each sequence is not known.
    const bool continues = caches_.empty() || state[0].is_buffer;
    Tensors targets(executable_->graph().outputs.size());
    for (size_t i = 0; i < caches_.size(); ++i) {
      make_room(i, state[i]);
      inputs[links_[i].input] = targets[links_[i].output] = state[i].tensor;
      inputs.push_back(empty({std::exchange(state[i].length, lengths[i]), 0}, DType::uint8));
    }
    if (!caches_.empty()) inputs.push_back(continues ? filled_ : tensor<int64_t>({-1}));
    return {executable_, executable_->run(inputs, nullptr, targets)};
  }

  // A model that only counts a mask's ones would take padding on the left for tokens.
  static void check_padding(const Tensor& mask) {
    if (any(gt(slice(mask, 1, 1, {}), slice(mask, 1, 0, -1))).item() != 0)
      fail("this model needs its prompts padded on the right, but the mask has a 0 before a 1");
  }

  // A model that is told its total length would overwrite the cache, or skip part of it, if that
  // were wrong.
  static int64_t length_after(const CachePorts& cache, const Held& held, DimBindings& sizes) {
    const int64_t length = sizes.apply(cache.capacity).number();
    const Dim added = sizes.apply(cache.added);
    if (length != held.length + added) {
      fail(
          "the session holds {} position(s) and this run adds {}, so the attention mask must cover "
          "{}",
          held.length, added, held.length + added);
    }
    return length;
  }

  // The buffers are replaced one by one, so that they never all exist twice.
  void make_room(size_t index, Held& held) {
    if (held.is_buffer && held.tensor.size(2) == capacity_) return;
    Ints sizes = held.tensor.sizes();
    sizes[2] = capacity_;
    Device& device = executable_->device();
    const Graph& graph = executable_->graph();
    const DType dtype = graph.values[graph.inputs[links_[index].input]].type.dtype;
    const Tensor buffer = allocate_cache(contiguous_layout(dtype, sizes), device);
    if (held.length > 0) {
      overwrite(narrow(buffer, 2, 0, held.length),
                mirror_on(device, narrow(held.tensor, 2, 0, held.length)));
    }
    held.tensor = buffer;
    if (std::exchange(held.is_buffer, true)) held_[index] = held;
  }

  std::shared_ptr<const Variants> model_;
  const Graph& graph_;
  std::vector<StateLink> links_;
  std::set<std::string> state_outputs_;
  std::set<std::string> cut_outputs_;             // to their last position
  std::shared_ptr<const Executable> executable_;  // null if the model's own graphs serve
  std::vector<CachePorts> caches_;  // those that grow in place, whose links come first
  std::optional<size_t> counted_mask_;

  std::atomic<bool> is_busy_ = false;
  std::vector<Held> held_;  // for each link
  Tensor filled_;           // for each sequence, the positions that it fills in the caches
  int64_t capacity_ = 0;
};

Session::Session(std::shared_ptr<const Variants> model, const SessionOptions& options)
    : state_(std::make_unique<State>(std::move(model), options)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

std::vector<Tensor> Session::run(const std::map<std::string, Tensor>& inputs) {
  return state_->run(inputs);
}

void Session::reset() { state_->reset(); }

Session Model::session(const SessionOptions& options) const { return {variants_, options}; }

}  // namespace upslope
