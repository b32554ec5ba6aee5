"""A PACS by DICOMweb."""

import io
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import quote

import requests
from dicomweb_client.api import DICOMwebClient
from pydicom import Dataset
from pydicom.datadict import keyword_dict
from pydicom.filereader import read_partial
from python_multipart.multipart import MultipartParser, parse_options_header

from hepaflow.workers.errors import TransientError
from hepaflow.workers.pacs.peer import PAGE, SERIES_KEYS, STUDY_KEYS, TIMEOUT, Access, Keep, Refused, Unreachable

_AS_STORED = {"Accept": 'multipart/related; type="application/dicom"; transfer-syntax=*'}
_BUSY = 408, 429, 502, 503, 504


@contextmanager
def _speaking() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except requests.HTTPError as error:
        status = error.response.status_code if error.response is not None else 0
        if status in (401, 403):
            raise Refused(f"The PACS refuses this node (HTTP {status}). Check its login under [pacs].") from None
        raise (Unreachable if status in _BUSY else TransientError)(f"The PACS answers with HTTP {status}.") from None
    except requests.exceptions.SSLError:
        raise Refused("TLS with the PACS fails. If its certificate is not public, set ca_file under [pacs].") from None
    except requests.JSONDecodeError:
        raise TransientError("The answer is not DICOMweb's. Check the PACS's address.") from None
    except requests.RequestException as error:
        raise Unreachable(f"The PACS cannot be reached ({type(error).__name__}).") from None


def _files_in(answer: requests.Response) -> Iterator[bytes]:
    _, options = parse_options_header(answer.headers.get("Content-Type"))
    if b"boundary" not in options:  # The standard has allowed this for one instance.
        yield answer.content
        return
    pieces, files = list[bytes](), list[bytes]()

    def add(data: bytes, start: int, end: int) -> None:
        pieces.append(data[start:end])

    def close() -> None:
        files.append(b"".join(pieces))
        pieces.clear()

    parser = MultipartParser(options[b"boundary"], {"on_part_data": add, "on_part_end": close})
    for chunk in answer.iter_content(1 << 20):
        parser.write(chunk)
        yield from files
        files.clear()


class Web:
    def __init__(self, url: str, access: Access) -> None:
        self._url, self._session = url, (session := requests.Session())
        session.auth = (access.user, access.password or "") if access.user else None
        if access.token:
            session.headers["Authorization"] = f"Bearer {access.token}"
        if access.ca_file:
            session.verify, session.trust_env = access.ca_file, False  # Or a variable would override it.
        self._client = DICOMwebClient(url, session, permissive_uid=True, timeout=TIMEOUT)
        self._client.set_http_retry_params(retry=False)

    def _paged(self, search: Callable[..., list[Any]], keys: Sequence[str], size: int) -> Iterator[Dataset]:
        """Until a page brings nothing new, since a server may give fewer than were asked for, or ignore the offset.

        The first of the `keys` tells the matches apart.
        """
        seen, offset, tags = set[str](), 0, {f"{keyword_dict[key]:08X}" for key in keys}
        while True:
            with _speaking():
                found = search(limit=size, offset=offset)
                page = [Dataset.from_json({tag: each[tag] for tag in each if tag.upper() in tags}) for each in found]
            if not (new := [each for each in page if each.get(keys[0]) not in seen]):
                if len(page) >= size:
                    raise TransientError("The PACS gives the same page again, so its list is not whole.")
                return
            seen.update(each.get(keys[0]) for each in new)
            offset += len(page)
            yield from new

    def studies(self, filters: Mapping[str, str]) -> Iterator[Dataset]:
        search = partial(self._client.search_for_studies, fields=STUDY_KEYS, search_filters=dict(filters))
        return self._paged(search, STUDY_KEYS, PAGE)

    def series(self, study: str) -> list[Dataset]:
        search = partial(self._client.search_for_series, study, fields=SERIES_KEYS)
        return list(self._paged(search, SERIES_KEYS, PAGE))

    def instances(self, study: str, series: str) -> set[str]:
        search = partial(self._client.search_for_instances, study, series)
        return {each.SOPInstanceUID for each in self._paged(search, ["SOPInstanceUID"], 10 * PAGE)}

    def fetch(self, study: str, series: str, only: Collection[str] | None, keep: Keep) -> None:
        """Past the client, which parses every file, and takes a part that was cut off for a whole one."""
        url = f"{self._url}/studies/{quote(study, '')}/series/{quote(series, '')}"
        for address in [f"{url}/instances/{quote(uid, '')}" for uid in only] if only else [url]:
            with _speaking(), self._session.get(address, headers=_AS_STORED, stream=True, timeout=TIMEOUT) as answer:
                answer.raise_for_status()
                for data in _files_in(answer):
                    head = read_partial(io.BytesIO(data), lambda tag, *_: tag > keyword_dict["SOPInstanceUID"])
                    keep(head.SOPInstanceUID, data)

    def send(self, datasets: Sequence[Dataset]) -> None:
        with _speaking():
            answer = self._client.store_instances(datasets)
        if failed := len(answer.get("FailedSOPSequence") or ()):
            raise TransientError(f"The PACS did not store {failed} of the {len(datasets)} objects.")
