// Schedules random calls, and follows the streams and events as CUDA would. Prints how many steps might start before
// what they need, and how many were on side streams. Given an argument, it first plants a fault: waits are dropped.
#include <bitset>
#include <cstdio>
#include <map>
#include <random>

#include "bindings/replay/tape.h"

using namespace torchkem::bindings::replay;

int main(int arguments, char**) {
  constexpr int kCallersWork = 63;
  std::mt19937 random(0);
  int early = 0, beside = 0;
  for (int call = 0; call < 3000; ++call) {
    Tape tape;
    int count = 2 + random() % 24;
    for (int i = 0; i < count; ++i) {
      bool is_last = i + 1 == count;
      Step step{.run = is_last ? nullptr : +[](const void*, int64_t, torchkem::cuda::Stream) {},
                .job = {static_cast<uint64_t>(i)},
                .rows = {1, random() % 2 == 0},
                .length = static_cast<int>(1 + random() % (random() % 4 ? 3 : 60))};
      for (int need = 0; need < i; ++need) {
        if (is_last || random() % i == 0) step.needs.push_back(need);
      }
      tape.steps.push_back(step);
    }
    schedule(tape, 1 << random() % 19);

    std::map<int, std::bitset<64>> streams, events;  // the steps that are over by then
    streams[0].set(kCallersWork);
    if (tape.forks) events[kStart] = streams[0];
    for (Step& step : tape.steps) {
      if (arguments > 1 && !step.waits.empty()) step.waits.pop_back();
      std::bitset<64>& over = streams[step.stream];
      for (int event : step.waits) over |= events[event];
      early += !over[kCallersWork];
      for (int need : step.needs) early += !over[need];
      over.set(step.job[0]);
      if (step.event >= 0) events[step.event] = over;
      beside += step.stream > 0;
    }
    early += tape.steps.back().run != nullptr || tape.steps.back().stream != 0;
  }
  std::printf("%d %d\n", early, beside);
}
