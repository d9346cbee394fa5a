// Layout   One thread takes the places in order.
// Secrets  The keys and nonces. Branches and addresses depend only on names, lengths and the streams' states.
#include "core/replies/jobs.h"
#include "cpu/common/run.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

template <class Job>
void in_order(const Job& job, Range places) {
  for (int64_t place = places.begin; place < places.end; ++place) {
    int name = job.name_at(place);
    job.step(place, name < 0 ? nullptr : job.replies + name);
  }
}

}  // namespace

template <>
void run(const StartReplies& job, Range places) {
  in_order(job, places);
}

template <>
void run(const TakeTurns& job, Range places) {
  in_order(job, places);
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
