"""Images, masks and their geometry. Arrays are indexed (z, y, x); points are (x, y, z) in LPS millimetres."""
