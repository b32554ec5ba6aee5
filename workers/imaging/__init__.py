"""Images, masks and their geometry. Arrays are indexed (z, y, x); points are (x, y, z) in LPS millimetres."""

SUFFIXES = ".nii", ".nii.gz", ".nrrd", ".mha"
"""Of volumes in one file, other than DICOM."""
