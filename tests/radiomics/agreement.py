"""What it means for our features to agree with pyradiomics'."""

import math

MESH = ("MeshVolume", "SurfaceArea", "SurfaceVolumeRatio", "Sphericity")


def disagreements(ours, theirs, mesh=0.01):
    assert list(ours) == list(theirs)
    return {
        name: (value, theirs[name])
        for name, value in ours.items()
        if not math.isclose(value, theirs[name], rel_tol=mesh if name.endswith(MESH) else 1e-9, abs_tol=1e-9)
    }
