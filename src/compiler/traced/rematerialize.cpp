#include "compiler/traced/rematerialize.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "compiler/rewriter.h"
#include "compiler/traced/lifetimes.h"
#include "ops/reduce/normalization.h"

namespace upslope {
namespace {

// The work that is repeated may move this share of the bytes that the whole graph moves. It takes a
// much smaller share of the time, since matmuls and convolutions are bound by arithmetic.
constexpr double kMaxExtraTraffic = 0.1;
// A lower peak is small beside the process's own memory, and so is a value below that share of it.
constexpr double kMinPeakBytes = 8 << 20;
constexpr double kMinShareOfPeak = 0.005;
constexpr size_t kMaxChain = 3;

// A value that could be dropped, and computed again just before the node at `position`.
struct Candidate {
  size_t position = 0;
  std::vector<ValueId> chain;    // the value, and the dead ones that it must be computed through
  std::vector<ValueId> sources;  // what the chain reads, which is alive there in any case
  double traffic = 0;
  double worth = 0;
};

class Chooser {
 public:
  Chooser(const Graph& graph, const Lifetimes& lifetimes) : graph_(graph), lifetimes_(lifetimes) {}

  // For each value that is to be computed again, the first node that reads the new one.
  std::map<ValueId, size_t> choose() const {
    const auto [peak, peak_bytes] = find_peak();
    if (peak_bytes < kMinPeakBytes) return {};
    std::vector<Candidate> candidates;
    double budget = 0;
    for (const Node& node : graph_.nodes) {
      if (is_view(node) || node.outputs.empty()) continue;
      budget += kMaxExtraTraffic * traffic_of(node);
      if (bytes_of(node.outputs[0]) < kMinShareOfPeak * peak_bytes) continue;
      if (auto found = candidate_for(node.outputs[0], peak)) candidates.push_back(*found);
    }
    std::ranges::stable_sort(candidates, std::greater(), &Candidate::worth);

    std::map<ValueId, size_t> chosen;
    std::set<ValueId> sources;
    const auto is_chosen = [&](ValueId id) { return chosen.contains(id); };
    for (const Candidate& candidate : candidates) {
      if (candidate.traffic > budget || sources.contains(candidate.chain[0]) ||
          std::ranges::any_of(candidate.chain, is_chosen) ||
          std::ranges::any_of(candidate.sources, is_chosen)) {
        continue;
      }
      budget -= candidate.traffic;
      for (const ValueId id : candidate.chain) chosen[id] = candidate.position;
      sources.insert(candidate.sources.begin(), candidate.sources.end());
    }
    return chosen;
  }

 private:
  double bytes_of(ValueId value) const {
    return estimated_bytes(graph_.values[lifetimes_.base_of(value)].type);
  }

  double traffic_of(const Node& node) const {
    double bytes = 0;
    for (const ValueId id : node.inputs)
      bytes += std::min(bytes_of(id), estimated_bytes(graph_.values[id].type));
    for (const ValueId id : node.outputs) bytes += bytes_of(id);
    return bytes;
  }

  // The node at which the most bytes are alive, and those bytes.
  std::pair<size_t, double> find_peak() const {
    std::vector<double> alive(graph_.nodes.size() + 1);
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      for (const ValueId id : graph_.nodes[index].outputs) {
        const std::vector<size_t>& readers = lifetimes_.readers(id);
        if (is_view(graph_.nodes[index]) || readers.empty()) continue;
        alive[index] += bytes_of(id);
        if (readers.back() != Lifetimes::kNone) alive[readers.back() + 1] -= bytes_of(id);
      }
    }
    std::partial_sum(alive.begin(), alive.end(), alive.begin());
    const auto peak = std::ranges::max_element(alive);
    return {peak - alive.begin(), *peak};
  }

  std::optional<Candidate> candidate_for(ValueId value, size_t peak) const {
    const std::vector<size_t>& readers = lifetimes_.readers(value);
    const auto next = std::ranges::lower_bound(readers, peak);
    if (next == readers.begin() || next == readers.end() || *next == peak ||
        readers.back() == Lifetimes::kNone || !lifetimes_.has_opaque_node_between(next[-1], *next))
      return std::nullopt;
    Candidate candidate{.position = *next};
    if (!extend(candidate, value)) return std::nullopt;
    // The longer a value would wait, the more of the other high points it misses too.
    candidate.worth = bytes_of(value) / candidate.traffic * static_cast<double>(*next - next[-1]);
    return candidate;
  }

  // Adds the value to the chain. False if it is not cheap.
  bool extend(Candidate& candidate, ValueId value) const {
    const Node& node = graph_.nodes[lifetimes_.producer(value)];
    if ((!is_elementwise(node) && node.op != &kNormalizeOp) || candidate.chain.size() == kMaxChain)
      return false;
    candidate.chain.push_back(value);
    candidate.traffic += traffic_of(node);
    return std::ranges::all_of(node.inputs, [&](ValueId input) {
      const ValueId base = lifetimes_.base_of(input);
      if (!lifetimes_.is_alive_at(base, candidate.position)) return extend(candidate, base);
      candidate.sources.push_back(base);
      return true;
    });
  }

  const Graph& graph_;
  const Lifetimes& lifetimes_;
};

}  // namespace

Graph rematerialize(const Graph& graph) {
  const Lifetimes lifetimes(graph);
  const std::map<ValueId, size_t> chosen = Chooser(graph, lifetimes).choose();
  if (chosen.empty()) return graph;
  const Uses uses(graph);
  std::map<ValueId, Tensor> copies;
  return rewrite(graph, [&](const Node& node, const NewValues& values) -> std::optional<Tensors> {
    if (is_view(node)) return std::nullopt;  // its readers take it again, of the copy
    const auto position = static_cast<size_t>(&node - graph.nodes.data());
    const auto run = [&](const auto& self, const Node& reader) -> Tensors {
      Tensors inputs = values.of(reader.inputs);
      for (size_t i = 0; i < inputs.size(); ++i) {
        const ValueId id = reader.inputs[i];
        const auto found = chosen.find(lifetimes.base_of(id));
        if (found == chosen.end() || position < found->second) continue;
        if (!copies.contains(id)) {
          const Node& producer = *uses.producer(id);
          const Tensors outputs = self(self, producer);
          for (size_t j = 0; j < outputs.size(); ++j) copies[producer.outputs[j]] = outputs[j];
        }
        inputs[i] = copies[id];
      }
      values.builder().set_node_name(reader.name);
      return keep_node(graph, reader, inputs);
    };
    return run(run, node);
  });
}

}  // namespace upslope
