"""The native side of `batch/replay.py`. No graph may hold these ops, so they have no fake kernels."""

import torch

from torchkem.ops.library import LIBRARY

# The results of the call with this label and these shapes, if it has a recording and passes its checks. Otherwise none.
LIBRARY.define("replay_call(int label, Tensor[] inputs, int[] batch) -> Tensor[]")
# Whether this call is due to be recorded. If so, this thread's jobs are, until `stop_recording`.
LIBRARY.define("start_recording(int label, Tensor[] inputs, int[] batch) -> bool")
# With no results, the recording is dropped.
LIBRARY.define("stop_recording(Tensor[] results) -> ()")
for _name in ("replay_call", "start_recording", "stop_recording"):  # autograd's fallback would cost microseconds
    LIBRARY.impl(_name, torch.library.fallthrough_kernel, "Autograd")

replay_call = torch.ops.torchkem.replay_call.default
start_recording = torch.ops.torchkem.start_recording.default
stop_recording = torch.ops.torchkem.stop_recording.default
