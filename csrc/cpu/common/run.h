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

// The best level this processor has, or the one that TORCHKEM_CPU names. Throws if that is unknown or missing.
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

template <class Job>
void run(Level level, const Job& job, Range rows) {
#ifdef __x86_64__
  if (level == Level::avx512) return avx512::run(job, rows);
  if (level == Level::avx2) return avx2::run(job, rows);
#endif
  portable::run(job, rows);
}

}  // namespace torchkem::cpu
