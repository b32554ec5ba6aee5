"""Whether a segment is a lesion, by what it is called."""

import re
from enum import StrEnum


class Role(StrEnum):
    LESION = "lesion"
    OTHER = "other"
    """An organ, a vessel, a margin or a part of a lesion."""
    UNCLEAR = "unclear"
    UNNAMED = "unnamed"


_LESION = re.compile(
    r"tumou?r|lesion|neoplas|carcinoma|metasta|nodul|ha?emangioma|adenoma|abscess|\b(mass(es)?|gtv[pn]?|cysts?)\b"
)
_DISEASE = re.compile(r"\b(hcc|icc|fnh|cancer)\b")
_NOT_THE_LESION = re.compile(
    r"\b(minus|without|non ?|no |excl|normal|healthy|peri[ -]?(tumo|lesion)|"
    r"margin|ring|rim|necro|thromb|bed\b|cavity|[cpi]tv)|"
    r"liver ?- ?gtv|\+ ?\d"
)
_ANATOMY = re.compile(
    r"liver|hepat|vein|vena|venoussystem|arter(y|ies)|aorta|vessel|vascul|capillar|kidney|spleen|pancrea|bladder|"
    r"stomach|bowel|colon|duoden|(o)?esophag|lung|heart|bone|spin(e|al)|vertebra|skin|muscle|adrenal|biliary|edema|"
    r"necro|thromb|\b([cpi]tv|body|external|organ|ribs?|ivc|cord|duct|fat|couch|background|support|avoidance)\b"
)


def role_of(name: str, *codes: str) -> Role:
    """`codes` are the meanings of the segment's coded types. The name decides, unless it makes a lesion an organ."""
    named, coded = _role(name), {_role(code) for code in codes}
    if named is Role.UNNAMED:
        return next((role for role in (Role.OTHER, Role.LESION) if role in coded), named)
    if named is Role.OTHER and Role.LESION in coded and not _NOT_THE_LESION.search(_words(name)):
        return Role.UNCLEAR
    return named


def _role(name: str) -> Role:
    text = _words(name)
    if _NOT_THE_LESION.search(text) and (_LESION.search(text) or _DISEASE.search(text)):
        return Role.OTHER
    if _LESION.search(text):
        return Role.UNCLEAR if _ANATOMY.search(text) and re.search(r"\band\b|\bwith\b|[+&]", text) else Role.LESION
    if _DISEASE.search(text):
        # `HCC_liver` may well be the liver of a patient with HCC.
        return Role.UNCLEAR if _ANATOMY.search(text) else Role.LESION
    return Role.OTHER if _ANATOMY.search(text) else Role.UNNAMED


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z\d])|(?<=[A-Z])(?=\d)|_", " ", name).lower()
