// The CPU kernels, as the bindings see them. Every kernel file is compiled once per SIMD level, into that level's
// namespace, and specialises run() there for the jobs of core/.
#pragma once

#include <cstdint>

namespace torchkem::cpu {

// Rows begin ... end-1.
struct Range {
  int64_t begin, end;
};

// Threads share a batch in multiples of this. By default it is the most rows that any level handles at once, so that
// no lanes are wasted. A job whose SIMD runs within a row names its own.
template <class Job>
constexpr int rows_per_task() {
  if constexpr (requires { Job::kRowsPerTask; }) return Job::kRowsPerTask;
  return 32;
}

enum class Level { portable, avx2, avx512 };

// The best level that this processor and this build have, or the one that TORCHKEM_CPU names. Throws if they lack it.
Level level();
const char* level_name();

namespace portable {
template <class Job>
void run(const Job& job, Range rows);
}
namespace avx2 {
template <class Job>
void run(const Job& job, Range rows);
}
namespace avx512 {
template <class Job>
void run(const Job& job, Range rows);
}

#ifdef TORCHKEM_BEST_LEVEL  // the highest that is built, which the kernels themselves need not know
constexpr Level kBestBuilt = Level::TORCHKEM_BEST_LEVEL;

template <class Job>
void run(Level level, const Job& job, Range rows) {
  if constexpr (kBestBuilt >= Level::avx512) {
    if (level == Level::avx512) return avx512::run(job, rows);
  }
  if constexpr (kBestBuilt >= Level::avx2) {
    if (level == Level::avx2) return avx2::run(job, rows);
  }
  portable::run(job, rows);
}
#endif

}  // namespace torchkem::cpu
