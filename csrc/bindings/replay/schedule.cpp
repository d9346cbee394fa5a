// List scheduling: the longest chain is launched first, and each step goes where it can start soonest.
//
// Time is counted in the units of a job's length. A wait for another stream costs the host one, and the GPU one.
#include <algorithm>
#include <array>
#include <numeric>

#include "bindings/replay/tape.h"
#include "cuda/common/streams.h"

namespace torchkem::bindings::replay {
namespace {

constexpr int kStreams = cuda::Streams::kCount;
constexpr int kNone = -1;
constexpr int kLaunch = 2;  // on the host

struct Plan {
  std::vector<int> stream;
  std::vector<std::vector<int>> waits;  // for steps, or kNone for the caller's earlier work
  int64_t time = 0;
};

Plan plan_on(int streams, const std::vector<Step>& steps, const std::vector<int>& order,
             const std::vector<int64_t>& lengths) {
  Plan plan{std::vector<int>(steps.size()), std::vector<std::vector<int>>(steps.size())};
  std::vector<int64_t> ends(steps.size());
  std::array<int64_t, kStreams> free_from = {};
  std::array<std::array<int64_t, kStreams>, kStreams> seen = {};  // up to when one stream has waited for another
  int64_t host = 0;

  for (int step : order) {
    int64_t soonest = INT64_MAX;
    for (int stream = 0; stream < (steps[step].run ? streams : 1); ++stream) {
      std::array<int, kStreams> last;  // the step on each other stream that this one must wait for
      last.fill(kNone);
      for (int need : steps[step].needs) {
        int other = plan.stream[need];
        if (other == stream || ends[need] <= seen[stream][other]) continue;
        if (last[other] == kNone || ends[need] > ends[last[other]]) last[other] = need;
      }
      std::vector<int> waits;
      int64_t start = free_from[stream];
      for (int need : last) {
        if (need != kNone) waits.push_back(need), start = std::max(start, ends[need] + 1);
      }
      if (stream > 0 && free_from[stream] == 0 && waits.empty()) waits.push_back(kNone);
      start = std::max<int64_t>(start, host + waits.size());
      if (start < soonest) soonest = start, plan.stream[step] = stream, plan.waits[step] = waits;
    }
    int stream = plan.stream[step];
    for (int need : plan.waits[step]) {
      if (need != kNone) seen[stream][plan.stream[need]] = ends[need];
    }
    host += kLaunch + plan.waits[step].size();
    plan.time = free_from[stream] = ends[step] = soonest + lengths[step];
  }
  return plan;
}

}  // namespace

void schedule(Tape& tape, int64_t lead) {
  std::vector<Step>& steps = tape.steps;
  std::vector<int64_t> lengths, chains(steps.size());  // a step's own time, and that to the end of the call
  for (const Step& step : steps) lengths.push_back(step.length * (1 + step.rows.at(lead) / 2048));
  for (int step = steps.size() - 1; step >= 0; --step) {
    chains[step] += lengths[step];
    for (int need : steps[step].needs) chains[need] = std::max(chains[need], chains[step]);
  }
  std::vector<int> order(steps.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int a, int b) { return chains[a] > chains[b]; });

  Plan best = plan_on(1, steps, order, lengths);
  for (int streams = 2; streams <= kStreams; ++streams) {
    if (Plan plan = plan_on(streams, steps, order, lengths); plan.time < best.time) best = plan;
  }

  int events = kStart;
  auto event_of = [&](Step& step) { return step.event < 0 ? step.event = ++events : step.event; };
  for (int step : order) {
    steps[step].stream = best.stream[step];
    for (int need : best.waits[step]) {
      steps[step].waits.push_back(need == kNone ? kStart : event_of(steps[need]));
      tape.forks |= need == kNone;
    }
    if (steps[step].is_check) event_of(steps[step]);
  }
  std::vector<Step> ordered;
  for (int step : order) ordered.push_back(steps[step]);
  steps = ordered;
}

}  // namespace torchkem::bindings::replay
