#pragma once

#include <cstring>

namespace torchkem {

// Clears what the caller's earlier calls have left on the host's stack.
[[gnu::noinline]] inline void clear_stack() {
  char below[32 << 10];
  explicit_bzero(below, sizeof below);
}

}  // namespace torchkem
