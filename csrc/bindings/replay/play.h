#pragma once

#include "bindings/common/call.h"

namespace torchkem::bindings::replay {

// The results, or none if the plain path must run instead: it can cut a batch into slices, and explain a failure.
std::vector<Tensor> play(const Tape& tape, const std::vector<Tensor>& inputs, int64_t lead);

}  // namespace torchkem::bindings::replay
