"""Talking to a PACS, and the DICOM that goes back to it. No text from a server or a library is passed on."""
