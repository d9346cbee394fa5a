// Hands a fresh seed from the operating system to the GPU.
#include <cstring>
#include <mutex>
#include <vector>

#include "core/randomness/os_random.h"
#include "cuda/common/launch.cuh"

namespace torchkem::cuda {
namespace {

struct Seed {
  uint8_t bytes[kSeedBytes];
};

__global__ void write_seed(const __grid_constant__ Seed seed, uint8_t* out) {
  out[threadIdx.x] = seed.bytes[threadIdx.x];
}

// Pinned seeds whose graphs are gone. They are reused, since a graph's destructor may not call CUDA to free them.
class SeedPool {
 public:
  static SeedPool& instance() {
    static SeedPool* pool = new SeedPool;  // never destroyed: graphs may outlive static objects
    return *pool;
  }

  void* take() {
    std::lock_guard lock(mutex_);
    if (idle_.empty()) return allocate();
    void* seed = idle_.back();
    idle_.pop_back();
    return seed;
  }

  void give_back(void* seed) {
    std::memset(seed, 0, kSeedBytes);
    std::lock_guard lock(mutex_);
    idle_.push_back(seed);
  }

 private:
  // A capture in the default mode refuses allocations.
  static void* allocate() {
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    check(cudaThreadExchangeStreamCaptureMode(&mode));
    void* seed = nullptr;
    cudaError_t status = cudaHostAlloc(&seed, kSeedBytes, cudaHostAllocPortable);
    check(cudaThreadExchangeStreamCaptureMode(&mode));
    check(status);
    return seed;
  }

  std::mutex mutex_;
  std::vector<void*> idle_;
};

// A replay cannot report an error, and must not go on with the last seed, so a failure here ends the process.
void refill(void* seed) noexcept { torchkem::draw_seed(static_cast<uint8_t*>(seed)); }

void release(void* seed) noexcept { SeedPool::instance().give_back(seed); }

// A graph would replay a kernel's arguments unchanged, so it gets a buffer of its own that each replay refills.
void record_draw(uint8_t* out, cudaGraph_t graph, Stream stream) {
  void* seed = SeedPool::instance().take();
  cudaUserObject_t owner;
  check(cudaUserObjectCreate(&owner, seed, release, 1, cudaUserObjectNoDestructorSync));
  check(cudaGraphRetainUserObject(graph, owner, 1, cudaGraphUserObjectMove));

  // The refill is slow and waits for nothing, so it runs beside what was captured before it. Replays never overlap.
  cudaHostNodeParams call{refill, seed};
  cudaGraphNode_t refilled;
  check(cudaGraphAddHostNode(&refilled, graph, nullptr, 0, &call));
#if CUDART_VERSION >= 13000
  check(cudaStreamUpdateCaptureDependencies(stream, &refilled, nullptr, 1, cudaStreamAddCaptureDependencies));
#else
  check(cudaStreamUpdateCaptureDependencies(stream, &refilled, 1, cudaStreamAddCaptureDependencies));
#endif
  check(cudaMemcpyAsync(out, seed, kSeedBytes, cudaMemcpyHostToDevice, stream));
}

}  // namespace

template <>
void run(const DrawSeed& job, int64_t, Stream stream) {
  uint8_t* out = job.out.data;
  cudaStreamCaptureStatus capture;
  cudaGraph_t graph;
  check(cudaStreamGetCaptureInfo(stream, &capture, nullptr, &graph));
  if (capture == cudaStreamCaptureStatusActive) return record_draw(out, graph, stream);

  // By value, because two queued copies could read the same bytes from a reused buffer.
  Seed seed;
  torchkem::draw_seed(seed.bytes);
  launch(write_seed, kSeedBytes, kSeedBytes, stream, seed, out);
  explicit_bzero(&seed, sizeof seed);
}

}  // namespace torchkem::cuda
