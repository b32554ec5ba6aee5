"""A PACS by DICOM's own query, retrieve and store."""

import random
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import product
from typing import Any
from urllib.parse import unquote, urlsplit

from pydicom import Dataset, uid
from pynetdicom import AE, build_role, evt, sop_class

from hepaflow.workers.errors import TransientError
from hepaflow.workers.pacs.peer import SERIES_KEYS, STUDY_KEYS, TIMEOUT, Access, CutShort, Keep, Refused, Unreachable

_CLASSES: Any = sop_class
_FIND = _CLASSES.StudyRootQueryRetrieveInformationModelFind
_GET = _CLASSES.StudyRootQueryRetrieveInformationModelGet
_MOVE = _CLASSES.StudyRootQueryRetrieveInformationModelMove
_STORED = (
    uid.CTImageStorage,
    uid.EnhancedCTImageStorage,
    uid.LegacyConvertedEnhancedCTImageStorage,
    uid.SecondaryCaptureImageStorage,
    uid.SegmentationStorage,
    uid.RTStructureSetStorage,
)
# None is lossy, so a PACS that converts cannot change a value.
_SYNTAXES = [
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.RLELossless,
]
_PENDING = 0xFF00, 0xFF01
_WARNINGS = range(0xB000, 0xC000)
_OUT_OF_RESOURCES = 0xA700
_CANCELLED = 0xFE00
_NO_DESTINATION = 0xA801


def _identifier(level: str, asked: Iterable[str] = (), **given: Any) -> Dataset:
    identifier = Dataset()
    values = dict.fromkeys(asked, "") | given | {"QueryRetrieveLevel": level}
    for keyword, value in values.items():
        setattr(identifier, keyword, value)
    return identifier


def _code(status: Dataset) -> int:
    if "Status" not in status:
        raise Unreachable("The PACS broke off.")
    return int(status.Status)


class Dimse:
    def __init__(self, url: str, access: Access) -> None:
        parts = urlsplit(url)
        self._place = parts.hostname, parts.port
        self._title = unquote(parts.username or "")
        self._access = access

    def _entity(self) -> Any:
        entity = AE(self._access.own_title)
        entity.connection_timeout = 10
        entity.dimse_timeout = entity.network_timeout = 10 * TIMEOUT
        entity.maximum_pdu_size = 1 << 17
        return entity

    @contextmanager
    def _associated(self, service: str, more: Iterable[tuple[str, str]] = (), **options: Any) -> Iterator[Any]:
        entity = self._entity()
        entity.add_requested_context(service)
        for context in more:
            entity.add_requested_context(*context)
        try:
            association = entity.associate(*self._place, ae_title=self._title, **options)
        except OSError:
            raise Unreachable("The PACS's host name cannot be resolved.") from None
        if association.is_rejected and association.acceptor.primitive.result == 1:  # For good, and not as too busy.
            raise Refused(
                f"The PACS refuses the title {self._access.own_title}. Make it known there, or set own_title."
            )
        try:
            accepted = [context.abstract_syntax for context in association.accepted_contexts]
            if association.rejected_contexts and service not in accepted:
                remedy = "Set move_port under [pacs]." if service == _GET else "Ask its administrator."
                raise Refused(f"The PACS does not offer {uid.UID(service).name}. {remedy}")
            if not association.is_established:
                raise Unreachable("The PACS cannot be reached.")
            with warnings.catch_warnings(action="ignore"):
                yield association
            association.release()
        except RuntimeError as error:
            if isinstance(error, TransientError) or association.is_established:
                raise
            raise Unreachable("The PACS broke off.") from None
        finally:
            if association.is_established:
                association.abort()

    def _find(self, identifier: Dataset) -> Iterator[Dataset]:
        with self._associated(_FIND) as association:
            for status, found in association.send_c_find(identifier, _FIND):
                if (code := _code(status)) in _PENDING and found is not None:
                    yield found
                elif code in (_CANCELLED, _OUT_OF_RESOURCES):
                    raise CutShort()
                elif code:
                    raise TransientError(f"The PACS ends a query with status {code:04X}.")

    def studies(self, filters: Mapping[str, str]) -> Iterator[Dataset]:
        return self._find(_identifier("STUDY", STUDY_KEYS, **filters))

    def series(self, study: str) -> list[Dataset]:
        return list(self._find(_identifier("SERIES", SERIES_KEYS, StudyInstanceUID=study)))

    def instances(self, study: str, series: str) -> set[str]:
        identifier = _identifier("IMAGE", ["SOPInstanceUID"], StudyInstanceUID=study, SeriesInstanceUID=series)
        return {found.SOPInstanceUID for found in self._find(identifier)}

    def fetch(self, study: str, series: str, only: Collection[str] | None, keep: Keep) -> None:
        faults, request_id = list[Exception](), random.randrange(1, 1 << 16)

        def receive(event: Any) -> int:
            try:
                # What comes to our port may be late from an earlier request. A PACS need not say which it answers.
                answers = not self._access.move_port or event.request.MoveOriginatorMessageID == request_id
                if answers or event.dataset.get("SeriesInstanceUID") == series:
                    keep(event.request.AffectedSOPInstanceUID, event.encoded_dataset())
            except Exception as error:  # It runs within pynetdicom, which would swallow this.
                faults.append(error)
            return _OUT_OF_RESOURCES if faults else 0

        own = {"StudyInstanceUID": study, "SeriesInstanceUID": series}
        identifier = _identifier("IMAGE", **own, SOPInstanceUID=sorted(only)) if only else _identifier("SERIES", **own)
        try:
            (self._move if self._access.move_port else self._get)(identifier, request_id, [(evt.EVT_C_STORE, receive)])
        finally:
            if faults:
                raise faults[0]

    def _get(self, identifier: Dataset, request_id: int, handlers: list[Any]) -> None:
        contexts = product(_STORED, _SYNTAXES)
        roles = [build_role(kind, scp_role=True) for kind in _STORED]
        with self._associated(_GET, contexts, ext_neg=roles, evt_handlers=handlers) as association:
            for status, _ in association.send_c_get(identifier, _GET, request_id):
                _code(status)  # What did not come is found by counting.

    def _move(self, identifier: Dataset, request_id: int, handlers: list[Any]) -> None:
        """It listens only meanwhile, and only on the address by which it reaches the PACS."""
        receiver = self._entity()
        receiver.require_called_aet = True
        for kind in _STORED:
            receiver.add_supported_context(kind, _SYNTAXES)
        with self._associated(_MOVE) as association, ExitStack() as stack:
            place = association.dul.socket.socket.getsockname()[0], self._access.move_port
            try:
                stack.callback(receiver.start_server(place, block=False, evt_handlers=handlers).shutdown)
            except OSError as error:
                raise Unreachable(f"This node cannot listen on move_port: {error.strerror}.") from None
            for status, _ in association.send_c_move(identifier, self._access.own_title, _MOVE, request_id):
                if _code(status) == _NO_DESTINATION:
                    raise Refused(f"The PACS does not know {self._access.own_title} as a destination. Add it there.")

    def send(self, datasets: Sequence[Dataset]) -> None:
        for dataset in datasets:
            with self._associated(dataset.SOPClassUID) as association:
                if (code := _code(association.send_c_store(dataset))) and code not in _WARNINGS:
                    raise TransientError(f"The PACS did not store an object: status {code:04X}.")
