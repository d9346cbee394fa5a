#include <algorithm>
#include <exception>
#include <list>
#include <mutex>
#include <vector>

#include "cuda/common/launch.cuh"
#include "cuda/common/streams.h"

namespace torchkem::cuda {
namespace {

// Making any of these costs more than a small call, so each is made when it is first needed, and kept.
struct Kept {
  int device;
  Stream streams[Streams::kCount] = {};
  std::vector<cudaEvent_t> events;
  int* alarm = nullptr;
};

std::mutex mutex;
std::list<Kept>& idle = *new std::list<Kept>;  // the most recently used first; threads may outlive static objects
constexpr size_t kMostIdle = 64;

void release(Kept& kept) {
  for (int i = 1; i < Streams::kCount; ++i) {
    if (kept.streams[i]) cudaStreamDestroy(kept.streams[i]);
  }
  for (cudaEvent_t event : kept.events) cudaEventDestroy(event);
  cudaFreeHost(kept.alarm);
}

class Borrowed : public Streams {
 public:
  Borrowed(int device, Stream current) {
    std::lock_guard lock(mutex);
    auto found =
        std::ranges::find_if(idle, [&](Kept& one) { return one.device == device && one.streams[0] == current; });
    found == idle.end() ? mine_.push_back({device, {current}}) : mine_.splice(mine_.end(), idle, found);
  }

  ~Borrowed() override {
    // A call that fails half way frees its memory next, and the caller's stream has not waited for the others.
    if (std::uncaught_exceptions()) cudaDeviceSynchronize();
    {
      std::lock_guard lock(mutex);
      idle.splice(idle.begin(), mine_);
      if (idle.size() > kMostIdle) mine_.splice(mine_.end(), idle, std::prev(idle.end()));
    }
    for (Kept& oldest : mine_) release(oldest);
  }

  Stream operator[](int index) override {
    Stream* streams = mine_.front().streams;
    if (index > 0 && !streams[index]) {
      int priority;
      check(cudaStreamGetPriority(streams[0], &priority));
      check(cudaStreamCreateWithPriority(&streams[index], cudaStreamNonBlocking, priority));
    }
    return streams[index];
  }

  void signal(int stream, int number) override { check(cudaEventRecord(event(number), (*this)[stream])); }
  void wait(int stream, int number) override { check(cudaStreamWaitEvent((*this)[stream], event(number))); }
  void wait_on_host(int number) override { check(cudaEventSynchronize(event(number))); }

  int* alarm() override {
    int*& word = mine_.front().alarm;
    if (!word) check(cudaHostAlloc(&word, sizeof(int), cudaHostAllocPortable | cudaHostAllocMapped));
    return word;
  }

 private:
  cudaEvent_t event(size_t number) {
    std::vector<cudaEvent_t>& events = mine_.front().events;
    for (cudaEvent_t made; events.size() <= number; events.push_back(made)) {
      check(cudaEventCreateWithFlags(&made, cudaEventDisableTiming));
    }
    return events[number];
  }

  std::list<Kept> mine_;  // of one
};

}  // namespace

std::unique_ptr<Streams> borrow_streams(int device, Stream current) {
  return std::make_unique<Borrowed>(device, current);
}

bool is_capturing(Stream stream) {
  cudaStreamCaptureStatus status;
  check(cudaStreamIsCapturing(stream, &status));
  return status != cudaStreamCaptureStatusNone;
}

}  // namespace torchkem::cuda
