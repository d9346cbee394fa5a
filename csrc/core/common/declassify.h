// Where a secret turns public inside a kernel. Between ops, `ops.declassify` does the same.
#pragma once

#include <cstddef>

#include "core/common/inline.h"

// Only the constant-time check defines it (tests/assurance/marks.cpp).
extern "C" [[gnu::weak, gnu::visibility("default")]] void torchkem_declassify(void* bytes, size_t size,
                                                                              const char* reason);

namespace torchkem {

// `value` comes from a secret, but may now decide a branch or an address.
template <class T>
TORCHKEM_INLINE void declassify([[maybe_unused]] T& value, [[maybe_unused]] const char* reason) {
#ifndef __CUDACC__
  if (torchkem_declassify) torchkem_declassify(&value, sizeof value, reason);
#endif
}

}  // namespace torchkem
