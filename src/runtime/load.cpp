#include "runtime/load.h"

#include "graph/om_file.h"

namespace upslope {

Path our_file_for(const Path& path) {
  try {
    std::error_code unknown;
    if (!std::filesystem::is_regular_file(path, unknown) || !is_huawei_om(map_file(path)))
      return path;
    return Path(path).replace_extension(".upslope.om");
  } catch (const Error&) {
    return path;  // whoever opens it next reports why it cannot be read
  }
}

Path file_to_load(const Path& path) {
  std::error_code unknown;
  const Path ours = our_file_for(path);
  return std::filesystem::exists(ours, unknown) ? ours : path;
}

void bind_custom_operators(Graph& graph, const CustomOperators& operators) {
  for (Node& node : graph.nodes) {
    if (node.op == &kCustomOp) bind_custom_operator(node.attrs, operators);
    if (!node.body) continue;
    auto body = std::make_shared<Graph>(*node.body);
    bind_custom_operators(*body, operators);
    node.body = std::move(body);
  }
}

}  // namespace upslope
