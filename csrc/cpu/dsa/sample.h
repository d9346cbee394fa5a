#pragma once

#include "core/dsa/samplers.h"
#include "cpu/bytes/sponge.h"
#include "cpu/dsa/poly.h"

namespace torchkem::cpu::TORCHKEM_LEVEL::poly32 {

// c_hat[i] = NTT(SampleInBall(digests[first + i])), for up to a Sponges' count of them.
void sample_challenges_vartime(const Bytes& digests, int64_t first, int count, int tau, Poly* c_hat);

}  // namespace torchkem::cpu::TORCHKEM_LEVEL::poly32
