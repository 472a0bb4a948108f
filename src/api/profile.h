// Where a model's time goes.
#pragma once

#include <chrono>

#include "runtime/plan.h"
#include "upslope/model.h"

namespace upslope {

// The seconds of each run, sorted. If `runs` is 0, it runs the model for about two seconds.
std::vector<double> time_runs(const Model& model, const std::map<std::string, Tensor>& inputs,
                              int warmup, int runs);

struct LayerTime {
  std::string name;
  std::string op;
  Ints output_sizes;
  double seconds = 0;  // the median of the runs; in a loop, of all its iterations together
  int64_t multiply_adds = 0;
};

// In the order in which they first run.
std::vector<LayerTime> time_layers(const Model& model, const std::map<std::string, Tensor>& inputs,
                                   int runs);

struct OperatorTime {
  std::string op;
  int layers = 0;
  double seconds = 0;
};

// The largest first.
std::vector<OperatorTime> totals_by_operator(const std::vector<LayerTime>& layers);

// Notes each time that a layer runs.
class StepTimeline {
 public:
  struct Event {
    LayerTime layer;
    double start;  // in seconds since the timeline was made
  };

  StepTimeline();
  // For a StepObserver.
  void add(const Step& step, double seconds);

  std::vector<Event> events;

 private:
  std::chrono::steady_clock::time_point start_;
};

// One run in Chrome's trace event format, with an event for each time that a layer runs.
std::string trace_run(const Model& model, const std::map<std::string, Tensor>& inputs);

}  // namespace upslope
