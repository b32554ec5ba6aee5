import os

from db.store import ArtifactStore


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
