#include <strings.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "cpu/common/run.h"

namespace torchkem::cpu {
namespace {

constexpr const char* kNames[] = {"portable", "avx2", "avx512"};

// These features are the ones that setup.py enables for each level.
Level best_level() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2")) return Level::portable;
  return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") ? Level::avx512 : Level::avx2;
#else
  return Level::portable;
#endif
}

Level choose_level() {
  Level best = std::min(best_level(), kBestBuilt);
  const char* wanted = std::getenv("TORCHKEM_CPU");
  if (wanted == nullptr || *wanted == '\0') return best;
  std::string choices;
  for (int i = 0; i <= static_cast<int>(best); ++i) {
    if (strcasecmp(wanted, kNames[i]) == 0) return static_cast<Level>(i);
    choices += std::string(i ? ", " : "") + kNames[i];
  }
  throw std::runtime_error("TORCHKEM_CPU must be a level that this processor has (" + choices + "), got '" + wanted +
                           "'");
}

}  // namespace

Level level() {
  static const Level chosen = choose_level();
  return chosen;
}

const char* level_name() { return kNames[static_cast<int>(level())]; }

}  // namespace torchkem::cpu
