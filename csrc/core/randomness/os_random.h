// The one source of randomness. Host only.
#pragma once

#include <sys/random.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

#include "core/randomness/jobs.h"

namespace torchkem {

inline void draw_seed(uint8_t* seed) {
  if (getentropy(seed, kSeedBytes) != 0) {
    throw std::system_error(errno, std::generic_category(), "torchkem: the operating system gave no randomness");
  }
}

}  // namespace torchkem
