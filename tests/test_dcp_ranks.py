"""Distributed checkpoints between real processes."""

import pytest
import ranks

from torchkem import CorruptFileError

pytestmark = pytest.mark.long


def test_fsdp2_state_saved_by_two_ranks_is_loaded_by_one_and_by_three(tmp_path):
    expected, _ = ranks.run(2, ranks.train_and_save, tmp_path)
    assert sorted(path.name[:9] for path in (tmp_path / "sync").iterdir()) == ["dcp-index", "dcp-rank0", "dcp-rank1"]
    for count in (1, 3):
        ranks.run(count, ranks.load_and_compare, tmp_path, expected)


def test_async_save_stages_a_sharded_tensor(tmp_path):
    assert ranks.run(2, ranks.save_a_sharded_tensor, tmp_path) == [True, True]


def test_a_failure_on_one_rank_reaches_all_and_spoils_nothing(tmp_path):
    first, second = ranks.run(2, ranks.fail_in_turn, tmp_path)
    assert first == second
    assert first == {
        "unsupported": {1: TypeError},
        "in a thread": {1: TypeError},
        "own keys": {0: ValueError},
        "own directories": {0: FileNotFoundError},
        "missing": {1: CorruptFileError},
    }
