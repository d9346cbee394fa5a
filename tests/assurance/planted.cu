// Faults that the checks must find. The argument names the tool of compute-sanitizer that should.
#include <string>

namespace torchkem {

__global__ void divide(unsigned* x, unsigned q) { *x /= q; }

__global__ void write_past_the_end(unsigned* x) { x[threadIdx.x] = 0; }

__global__ void race(unsigned* x) {
  __shared__ volatile unsigned shared[64];
  shared[threadIdx.x] = threadIdx.x;
  *x = shared[63 - threadIdx.x];
}

}  // namespace torchkem

int main(int, char** arguments) {
  using namespace torchkem;
  unsigned* x;
  cudaMalloc(&x, sizeof *x);
  std::string tool = arguments[1];
  if (tool == "memcheck") write_past_the_end<<<1, 2>>>(x);
  if (tool == "racecheck") race<<<1, 64>>>(x);
  if (tool == "initcheck") divide<<<1, 1>>>(x, 3);
  cudaDeviceSynchronize();
}
