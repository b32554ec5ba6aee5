"""Each method's version. One goes up whenever its results change, so that old and new ones are never mixed."""

RADIOMICS = 1
LEARNING = 1
"""Of the LSR, the folds and the comparisons."""
CNN = 1
DETECTOR = 1
SEGMENTER = 1
PHASES = 1
SURVEY = 2

METHODS = RADIOMICS + LEARNING + CNN + DETECTOR + SEGMENTER + PHASES + SURVEY
"""Goes up with any of them. All nodes must agree on it."""
