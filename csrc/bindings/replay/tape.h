// A call's jobs, recorded once so that they can be launched again without Python.
//
// A tape holds sizes, parameters and constants, and no address, tensor or secret. It serves any length of the batch's
// first dimension, the "lead", since everything in a call either has one row or grows with that.
#pragma once

#include <cstdint>
#include <vector>

#include "cuda/common/run.h"

namespace torchkem::bindings::replay {

// Runs a job on the CPU's threads, or queues it on the stream.
using Runner = void (*)(const void* job, int64_t rows, cuda::Stream stream);

constexpr int kMaxJobWords = 512;  // what a kernel's arguments may hold

struct Count {
  int64_t each;
  bool grows;

  int64_t at(int64_t lead) const { return grows ? each * lead : each; }
};

struct Buffer {
  // A secret is scratch that is cleared at the end. The alarm is the word that a failed check sets.
  enum Kind { input, secret, scratch, result, alarm } kind;
  Count bytes;  // of an input, those of its first row
};

struct Step {
  Runner run;                 // null in the last step, which only waits for the others
  std::vector<uint64_t> job;  // with an offset in place of each pointer
  struct Pointer {
    int word, buffer;
  };
  std::vector<Pointer> pointers;
  Count rows;
  int length;              // see Call::launch
  std::vector<int> needs;  // the steps that write what it reads
  bool is_check;           // the host waits for it

  // What `schedule` decides.
  int stream = 0;
  std::vector<int> waits;  // for these events, before it starts
  int event = -1;          // the one that it signals, if any
};

struct Result {
  int buffer;
  int32_t dtype;
  std::vector<int64_t> sizes;  // the first is for a lead of 1
};

struct Tape {
  std::vector<Buffer> buffers;  // the inputs first
  std::vector<Step> steps;
  std::vector<Result> results;
  bool forks = false;  // whether any step waits for kStart
};

constexpr int kStart = 0;  // the event that follows the caller's earlier work

// Orders the steps for a GPU, and puts those that gain from it on streams of their own.
void schedule(Tape& tape, int64_t lead);

}  // namespace torchkem::bindings::replay
