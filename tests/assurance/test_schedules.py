"""However a replay's jobs are spread over streams, none can start before what it reads has been written."""

from pathlib import Path

import pytest
from binary import output_of
from support import ROOT


@pytest.mark.long
def test_every_step_waits_for_what_it_needs_but_for_a_planted_fault(tmp_path):
    sources = Path(__file__).parent / "schedules.cpp", ROOT / "csrc/bindings/replay/schedule.cpp"
    output_of("g++", "-std=c++20", f"-I{ROOT / 'csrc'}", *sources, "-o", tmp_path / "check")
    (early, beside), (planted, _) = (
        map(int, output_of(str(tmp_path / "check"), *fault).split()) for fault in ([], ["fault"])
    )
    assert early == 0
    assert min(beside, planted) > 1000
