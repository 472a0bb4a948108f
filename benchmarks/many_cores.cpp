// Models a run on more cores than there are: many_cores MODEL.om INPUTS.npz THREADS
//
// The linker sends the library's parallel loops here. The kernels cut their work for that many
// threads, and each task is then timed on this one. A loop takes as long as the pool's schedule of
// those times, and a barrier. Memory's bandwidth, and lines that move between caches, are left out.
#include <algorithm>
#include <chrono>
#include <cmath>

#include "codecs/npz.h"
#include "core/error.h"
#include "core/threads.h"
#include "serving/feed.h"
#include "upslope/model.h"

namespace {

using Clock = std::chrono::steady_clock;

constexpr double kBarrierSeconds = 2e-6;  // assumed
constexpr int kRuns = 9;

int cores = 1;
bool is_in_loop = false;

struct Totals {
  int64_t loops = 0;
  int64_t tasks = 0;
  double work = 0;      // seconds in tasks
  double makespan = 0;  // and what the loops would take
} totals;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Each thread starts on its own share of the tasks, and then steals from the next that has any.
double makespan(const std::vector<double>& times, int64_t threads) {
  const auto start_of = [&](int64_t share) { return std::ssize(times) * share / threads; };
  std::vector<double> clocks(threads);
  std::vector<int64_t> taken(threads);
  for (size_t done = 0; done < times.size(); ++done) {
    const auto thread = std::ranges::min_element(clocks);
    int64_t share = thread - clocks.begin();
    while (start_of(share) + taken[share] == start_of(share + 1)) share = (share + 1) % threads;
    *thread += times[start_of(share) + taken[share]++];
  }
  return std::ranges::max(clocks) + kBarrierSeconds;
}

}  // namespace

int count_usable_cpus() asm("__wrap__ZN7upslope17count_usable_cpusEv");
int count_usable_cpus() { return cores; }

using Body = upslope::FunctionRef<void(int64_t, int)>;
void parallel_for(int64_t tasks,
                  Body body) asm("__wrap__ZN7upslope12parallel_forElNS_11FunctionRefIFvliEEE");
void parallel_for(int64_t tasks, Body body) {
  const int64_t threads = is_in_loop ? 1 : std::min<int64_t>(tasks, upslope::thread_count());
  if (threads <= 1) {
    for (int64_t task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  is_in_loop = true;
  std::vector<double> times;
  const auto loop_start = Clock::now();
  for (int slot = 0; slot < threads; ++slot) {
    for (int64_t task = tasks * slot / threads; task < tasks * (slot + 1) / threads; ++task) {
      const auto start = Clock::now();
      body(task, slot);
      times.push_back(seconds_since(start));
    }
  }
  is_in_loop = false;
  ++totals.loops;
  totals.tasks += tasks;
  totals.makespan += makespan(times, threads);
  totals.work += seconds_since(loop_start);
}

int main(int count, char** arguments) try {
  if (count != 4) upslope::fail("usage: many_cores MODEL.om INPUTS.npz THREADS");
  cores = std::stoi(arguments[3]);
  const upslope::Model model(arguments[1]);
  upslope::Feed feed;
  for (const auto& [name, tensor] : upslope::read_npz(arguments[2])) {
    if (name.starts_with("0/")) feed[name.substr(2)] = tensor;
  }
  Totals best;
  double best_serial = INFINITY;
  for (int run = 0; run < kRuns; ++run) {
    totals = {};
    const auto start = Clock::now();
    model.run(feed);
    const double serial = seconds_since(start) - totals.work;
    if (serial + totals.makespan >= best_serial + best.makespan) continue;
    best = totals;
    best_serial = serial;
  }
  fmt::print(R"({{"run": {}, "serial": {}, "work": {}, "loops": {}, "tasks": {}}})",
             1e3 * (best_serial + best.makespan), 1e3 * best_serial, 1e3 * best.work, best.loops,
             best.tasks);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
