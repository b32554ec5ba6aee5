"""A PACS by DICOMweb."""

import io
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import requests
from dicomweb_client.api import DICOMwebClient
from pydicom import Dataset

from workers.errors import PassingError
from workers.pacs.peer import PAGE, SERIES_KEYS, STUDY_KEYS, TIMEOUT, Access, Keep, Refused, Unreachable

_AS_STORED = (("application/dicom", "*"),)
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
        raise (Unreachable if status in _BUSY else PassingError)(f"The PACS answers with HTTP {status}.") from None
    except requests.exceptions.SSLError:
        raise Refused("TLS with the PACS fails. If its certificate is not public, set ca_file under [pacs].") from None
    except requests.JSONDecodeError:
        raise PassingError("The answer is not DICOMweb's. Check the PACS's address.") from None
    except requests.RequestException as error:
        raise Unreachable(f"The PACS cannot be reached ({type(error).__name__}).") from None


class Web:
    def __init__(self, url: str, access: Access) -> None:
        session = requests.Session()
        session.auth = (access.user, access.password or "") if access.user else None
        if access.token:
            session.headers["Authorization"] = f"Bearer {access.token}"
        if access.ca_file:
            session.verify, session.trust_env = access.ca_file, False  # Or a variable would override it.
        self._client = DICOMwebClient(url, session, permissive_uid=True, timeout=TIMEOUT)
        self._client.set_http_retry_params(retry=False)

    def _paged(self, search: Callable[..., list[Any]], key: str, size: int) -> Iterator[Dataset]:
        """Until a page brings nothing new, since a server may give fewer than were asked for, or ignore the offset."""
        seen, offset = set[str](), 0
        while True:
            with _speaking():
                page = [Dataset.from_json(each) for each in search(limit=size, offset=offset)]
            if not (new := [each for each in page if each.get(key) not in seen]):
                if len(page) >= size:
                    raise PassingError("The PACS gives the same page again, so its list is not whole.")
                return
            seen.update(each.get(key) for each in new)
            offset += len(page)
            yield from new

    def studies(self, filters: Mapping[str, str]) -> Iterator[Dataset]:
        search = partial(self._client.search_for_studies, fields=STUDY_KEYS, search_filters=dict(filters))
        return self._paged(search, "StudyInstanceUID", PAGE)

    def series(self, study: str) -> list[Dataset]:
        search = partial(self._client.search_for_series, study, fields=SERIES_KEYS)
        return list(self._paged(search, "SeriesInstanceUID", PAGE))

    def instances(self, study: str, series: str) -> set[str]:
        search = partial(self._client.search_for_instances, study, series)
        return {each.SOPInstanceUID for each in self._paged(search, "SOPInstanceUID", 10 * PAGE)}

    def fetch(self, study: str, series: str, wanted: Collection[str], whole: bool, keep: Keep) -> None:
        with _speaking():
            one_by_one = (self._client.retrieve_instance(study, series, uid, _AS_STORED) for uid in wanted)
            for dataset in self._client.iter_series(study, series, _AS_STORED) if whole else one_by_one:
                if dataset.SOPInstanceUID in wanted:
                    dataset.save_as(data := io.BytesIO())
                    keep(dataset.SOPInstanceUID, data.getvalue())

    def send(self, datasets: Sequence[Dataset]) -> None:
        with _speaking():
            answer = self._client.store_instances(datasets)
        if failed := len(answer.get("FailedSOPSequence") or ()):
            raise PassingError(f"The PACS did not store {failed} of the {len(datasets)} objects.")
