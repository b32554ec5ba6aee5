"""Opening a PACS by the protocol that its address names. Only that protocol's library is loaded."""

import logging

from hepaflow.workers.pacs.peer import Access, Peer


def open_peer(url: str, access: Access) -> Peer:
    # Their logs quote UIDs and whole headers.
    for library in "pynetdicom", "dicomweb_client", "urllib3", "pydicom", "python_multipart":
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)
    if url.startswith("dicom:"):
        from hepaflow.workers.pacs.dimse import Dimse

        return Dimse(url, access)
    from hepaflow.workers.pacs.web import Web

    return Web(url, access)
