#include "core/randomness/os_random.h"
#include "cpu/common/run.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

template <>
void run(const DrawSeed& job, Range) {
  draw_seed(job.out.data);
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
