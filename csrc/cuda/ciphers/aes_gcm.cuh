#pragma once

#include "core/ciphers/jobs.h"
#include "cuda/common/run.h"

namespace torchkem::cuda {

void run_aes_gcm(const Records& job, int64_t rows, Stream stream);

}  // namespace torchkem::cuda
