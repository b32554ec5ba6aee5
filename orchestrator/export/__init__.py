"""Results as tables and as DICOM."""
