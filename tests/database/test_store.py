import os

import pytest

from hepaflow.db.errors import NodeError
from hepaflow.db.store import ArtifactStore


def test_only_old_partial_files_are_removed(tmp_path):
    (store := ArtifactStore(tmp_path)).marker.touch()
    artifact = store.path(store.put(b"kept", ".mask"))
    abandoned, under_way = artifact.with_name(".partial-a"), artifact.with_name(".partial-b")
    abandoned.touch()
    under_way.touch()
    for path in artifact, abandoned:
        os.utime(path, (0, 0))
    store.remove_abandoned()
    assert set(artifact.parent.iterdir()) == {artifact, under_way}


@pytest.mark.parametrize("bad", [0, 19])
def test_a_write_that_fails_among_many_is_raised(tmp_path, bad):
    (store := ArtifactStore(tmp_path)).marker.touch()
    with pytest.raises(NodeError, match="cannot write"), store.writer() as write:
        for number in range(20):
            write((store.marker if number == bad else tmp_path) / f"{number}.dcm", b"x")
    assert all((tmp_path / f"{number}.dcm").read_bytes() == b"x" for number in range(bad))
