#pragma once

#include "bindings/common/call.h"
#include "core/ciphers/jobs.h"

namespace torchkem::bindings {

// Throws for a name that no kernel has.
Cipher cipher_named(StringHandle name);

}  // namespace torchkem::bindings
