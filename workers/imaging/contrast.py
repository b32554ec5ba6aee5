"""Naming a study's contrast passes from their pixels. `docs/phases.md` explains each rule.

Contrast reaches the aorta first, then the spleen, the portal vein and the liver, and last the urine. So a phase shows
in how far each has caught up with the aorta, whatever the dose and the tube voltage.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from hepaflow.workers.imaging.abdomen import AnatomyError
from hepaflow.workers.imaging.geometry import Volume
from hepaflow.workers.imaging.organs import Attenuation, measure
from hepaflow.workers.imaging.phases import Phase, seconds_between

_BLOOD, _LIVER, _SPLEEN = 42.0, 55.0, 48.0
"""Typical HU without contrast."""
_LONGEST_STUDY = 1800


@dataclass(frozen=True)
class Reading:
    """`ruled_out` are the phases that the pixels clearly contradict. `early` is too early to show an HCC."""

    phase: Phase
    evidence: str
    ruled_out: list[Phase]
    early: bool


@dataclass(frozen=True)
class _Uptake:
    """One pass of a study. A share is an organ's gain in HU from the contrast, divided by the aorta's gain."""

    hu: Attenuation
    plain: Attenuation | None
    number: int
    time: float | None

    @property
    def gain(self) -> float:
        return max(self.hu.aorta - _BLOOD, 1)

    @property
    def liver_gain(self) -> float:
        return self.hu.liver - (self.plain.liver if self.plain else _LIVER)

    @property
    def liver_share(self) -> float:
        return self.liver_gain / self.gain

    @property
    def vein_share(self) -> float:
        return (self.hu.veins - _BLOOD) / self.gain

    @property
    def spleen_share(self) -> float | None:
        return None if self.hu.spleen is None else (self.hu.spleen - _SPLEEN) / self.gain

    def seconds_after(self, other: "_Uptake") -> float | None:
        """None where the times are missing, equal or too far apart, as anonymisers leave them."""
        if self.time is None or other.time is None:
            return None
        seconds = seconds_between(other.time, self.time)
        return seconds if 0 < abs(seconds) <= _LONGEST_STUDY else None

    def follows(self, other: "_Uptake", least: float, most: float = _LONGEST_STUDY) -> bool:
        return least <= (self.seconds_after(other) or 0) <= most


def read_passes(volumes: Sequence[Volume], times: Sequence[float | None]) -> list[Reading]:
    """`volumes` are one study's passes in the likely order of scanning. `times` are seconds since midnight."""
    return name_passes([measure_or_reason(volume) for volume in volumes], times)


def measure_or_reason(volume: Volume) -> Attenuation | str:
    try:
        return measure(volume)
    except AnatomyError as error:
        return str(error)


def name_passes(measured: Sequence[Attenuation | str], times: Sequence[float | None]) -> list[Reading]:
    """The rules alone. A string stands for a pass that could not be measured, and says why."""
    unenhanced = [hu for hu in measured if isinstance(hu, Attenuation) and _looks_unenhanced(hu)]
    plain = min(unenhanced, key=lambda hu: hu.aorta, default=None)
    passes = [
        hu if isinstance(hu, str) else _Uptake(hu, plain, number, time)
        for number, (hu, time) in enumerate(zip(measured, times, strict=True))
    ]
    study = [scan for scan in passes if isinstance(scan, _Uptake)]
    return [Reading(Phase.UNKNOWN, scan, [], False) if isinstance(scan, str) else _read(scan, study) for scan in passes]


def _read(scan: _Uptake, study: list[_Uptake]) -> Reading:
    others = [other for other in study if other is not scan]
    phase, reason = _name(scan, others)
    hu = scan.hu
    values = {"aorta": hu.aorta, "liver": hu.liver, "liver veins": hu.veins, "spleen": hu.spleen}
    evidence = ", ".join(f"{organ} {value:.0f} HU" for organ, value in values.items() if value is not None)
    early = phase is Phase.ARTERIAL and _is_early(scan, others)
    if early:
        reason = "the portal vein and the liver are not yet enhanced"
    ruled_out = [other for other in _contradicted(scan) if other is not phase]
    return Reading(phase, f"{evidence}: {reason}" if reason else evidence, ruled_out, early)


def _name(scan: _Uptake, others: list[_Uptake]) -> tuple[Phase, str]:
    """The phase, and what the numbers alone do not say."""
    hu = scan.hu
    if _looks_unenhanced(hu):
        if scan.plain and hu.aorta > scan.plain.aorta + 15:
            return Phase.UNKNOWN, "another pass has a darker aorta, so some contrast may be present"
        return Phase.UNENHANCED, ""
    if hu.aorta >= 68 and (hu.liver > hu.aorta + 5 or (hu.spleen or 0) > hu.aorta + 30):
        return Phase.UNKNOWN, "an organ is brighter than the aorta, which fits no phase"
    if _looks_arterial(scan):
        return Phase.ARTERIAL, ""
    venous = list(filter(_looks_venous, others))
    # Only between the arterial and the venous phase does the aorta fade while the liver does not.
    may_be_arterial = hu.aorta >= 190 and scan.liver_share <= 0.3 and scan.vein_share <= 0.9
    darker = [other for other in venous if other.gain <= 0.72 * scan.gain and not other.follows(scan, 90)]
    if may_be_arterial and any(other.hu.liver >= hu.liver - 3 for other in darker):
        return Phase.ARTERIAL, "the liver is as bright or brighter in a pass with a much darker aorta"
    if any(other.gain <= 0.9 * scan.gain and other.hu.liver >= hu.liver + 10 for other in venous):
        return Phase.UNKNOWN, "it lies between arterial and venous"
    if _has_spread(scan):
        return _name_after_the_bolus(scan, others)
    return Phase.UNKNOWN, "it lies between arterial and venous" if hu.aorta >= 160 else "the numbers fit no phase"


def _name_after_the_bolus(scan: _Uptake, others: list[_Uptake]) -> tuple[Phase, str]:
    """Venous or delayed. The same organs are enhanced in both, so the other passes and the kidneys must tell."""
    hu = scan.hu
    arterial, venous = list(filter(_looks_arterial, others)), list(filter(_looks_venous, others))
    brighter = [other for other in venous if scan.gain <= 0.85 * other.gain and hu.liver <= other.hu.liver - 5]
    faded = [other for other in brighter if scan.gain <= 0.72 * other.gain and scan.number > other.number]
    is_late = any(scan.follows(other, 80 if other in venous else 120) for other in others if other.hu.aorta >= 110)
    is_prompt = any(scan.follows(other, 25, 60) for other in arterial)
    is_flat = hu.aorta <= 125 and hu.veins - max(hu.liver, hu.spleen or 0) <= 25

    if not is_prompt and not any(scan.follows(other, 1, 60) for other in venous):
        if is_flat and hu.excreting_kidneys == 2:
            return Phase.DELAYED, "both kidneys excrete contrast"
        if faded and (is_late or not _looks_venous(scan)):
            return Phase.DELAYED, f"the aorta has faded from {faded[0].hu.aorta:.0f} HU in an earlier pass"
        if is_flat and any(scan.follows(other, 150) for other in arterial):
            return Phase.DELAYED, "scanned minutes after the arterial pass"
    if not brighter and not is_late:
        if is_prompt and hu.aorta >= 100 and hu.veins - hu.liver >= 20 and scan.vein_share >= 0.8:
            return Phase.VENOUS, "scanned within a minute after the arterial pass"
        if _looks_venous(scan) and hu.excreting_kidneys < 2:
            return Phase.VENOUS, ""
        peak = max((other.gain for other in arterial), default=0)
        veins_lead = hu.aorta >= 110 and hu.veins >= max(hu.aorta, hu.liver + 25)
        if peak and scan.gain >= 0.35 * peak and veins_lead and not hu.excreting_kidneys:
            return Phase.VENOUS, "the aorta keeps over a third of its contrast in the arterial pass"
    return Phase.UNKNOWN, "it may be venous or delayed"


def _looks_unenhanced(hu: Attenuation) -> bool:
    # The other organs guard against a wrong aorta, such as a vein or the clot in an aneurysm.
    organs_are_dark = hu.liver <= 85 and hu.veins <= 95 and (hu.spleen or 0) <= 70
    return 15 <= hu.aorta <= 60 and organs_are_dark and hu.excreting_kidneys < 2


def _looks_arterial(scan: _Uptake) -> bool:
    if scan.hu.aorta >= (180 if scan.plain else 250) and scan.liver_share <= 0.12 and (scan.spleen_share or 1) <= 0.35:
        return True  # Whatever the veins say: lipiodol can pass for one.
    most_vein_share = 0.62 if scan.hu.aorta >= 200 else 0.45
    return scan.hu.aorta >= 150 and scan.vein_share <= most_vein_share and scan.liver_share <= 0.27


def _has_spread(scan: _Uptake) -> bool:
    """Whether the veins and the liver have caught up with the aorta."""
    if scan.hu.aorta < 68 or scan.vein_share < 0.75:
        return False
    if scan.plain:
        return scan.liver_share >= (0.2 if scan.vein_share >= 0.95 else 0.27)
    # A dark liver may be fatty. Then the spleen speaks for it, unless it is as bright as in an arterial pass.
    by_spleen = scan.hu.aorta <= 190 and scan.vein_share >= 0.9 and 0.35 <= (scan.spleen_share or 0) <= 0.85
    return scan.liver_share >= 0.27 or by_spleen


def _looks_venous(scan: _Uptake) -> bool:
    hu = scan.hu
    # Only while the gut still drains its first contrast is the portal vein brighter than the aorta.
    is_bright = hu.veins >= 150 or hu.veins >= max(125, hu.aorta + 10)
    veins_stand_out = scan.vein_share >= 0.85 and hu.veins - hu.liver >= 30
    return _has_spread(scan) and hu.aorta >= 110 and is_bright and veins_stand_out


def _is_early(scan: _Uptake, others: list[_Uptake]) -> bool:
    hu = scan.hu
    if scan.liver_gain >= 20 or (hu.veins >= 130 and (hu.spleen is None or hu.spleen >= 80)):
        return False
    has_later = any(_looks_arterial(other) and other.hu.veins >= hu.veins + 40 for other in others)
    # The spleen takes up contrast from its artery as an HCC does.
    return has_later or hu.spleen is None or hu.spleen < 95


def _contradicted(scan: _Uptake) -> list[Phase]:
    """With wide margins: a header that names one of these becomes a problem for the user."""
    hu = scan.hu
    if _looks_unenhanced(hu):
        return [Phase.ARTERIAL, Phase.VENOUS] if hu.aorta <= 55 and hu.liver <= 75 else []
    if hu.aorta >= 250 and scan.vein_share <= 0.4 and scan.liver_share <= 0.12:
        return [Phase.UNENHANCED, Phase.VENOUS, Phase.DELAYED]
    if not (_looks_arterial(scan) or (_has_spread(scan) and hu.aorta >= 115)):
        return []
    if _looks_venous(scan) and scan.vein_share >= 1 and scan.liver_share >= 0.6:
        return [Phase.UNENHANCED, Phase.ARTERIAL]
    return [Phase.UNENHANCED]
