"""The ways to add instances to one card, beside those that it keeps."""

from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from ....module_utils.concerns.mig.layouts import conflict
from ....module_utils.hardware.gpu.model import WHOLE, GpuModel, InstanceShape, Placement


class Spot(NamedTuple):
    """Where an instance lies on a card. `mask` has a bit for each memory slice that it holds."""

    start: int
    profile: str
    span: int
    mask: int

    @classmethod
    def of(cls, placement: Placement) -> "Spot":
        profile = placement.profile
        return cls(placement.start, profile.name, profile.memory_slices, sum(1 << at for at in placement.slices))


# A card with MIG off is treated as one instance that overlaps all others.
WHOLE_CARD = Spot(0, WHOLE, 1, -1)
# Spots in order, and the names of their profiles in order.
Spots = tuple[Spot, ...]
Profiles = tuple[str, ...]


class Arranger:
    """For one model and the profiles that may be created on it. Cards repeat their layouts, so answers are kept."""

    def __init__(self, model: GpuModel, creatable: Collection[str]) -> None:
        self._profiles = {profile.name: profile for profile in model.profiles}
        every = [Spot.of(Placement(profile, start)) for profile in model.profiles for start in profile.starts]
        self._creatable = sorted(spot for spot in (*every, WHOLE_CARD) if spot.profile in creatable)
        self._plain = [spot for spot in every if self._profiles[spot.profile].is_plain]
        self.additions = cache(self._additions)
        self._may_share_card = cache(self._check_profiles)

    def _additions(self, kept: Spots) -> dict[Profiles, Spots]:
        """Return each set of profiles that fits beside `kept`, placed so as to leave the most room for later."""
        best: dict[Profiles, Spots] = {}
        for added in self._extend(kept, 0):
            profiles = tuple(sorted(spot.profile for spot in added))
            if profiles not in best or self._room((*kept, *added)) > self._room((*kept, *best[profiles])):
                best[profiles] = added
        return best

    def _extend(self, present: Spots, first: int) -> Iterator[Spots]:
        yield ()
        held = _held(present)
        for at, spot in enumerate(self._creatable[first:], first):
            if not held & spot.mask and self._may_share_card(tuple(sorted(each.profile for each in (*present, spot)))):
                yield from ((spot, *rest) for rest in self._extend((*present, spot), at + 1))

    def _check_profiles(self, names: Profiles) -> bool:
        """Check the limits on counts and media engines. The instances are set far apart, so that none overlap."""
        profiles = (self._profiles[name] for name in names if name != WHOLE)
        return not conflict([InstanceShape.whole(Placement(each, 100 * at)) for at, each in enumerate(profiles)])

    def _room(self, spots: Spots) -> int:
        held = _held(spots)
        return sum(self._profiles[spot.profile].compute_slices for spot in self._plain if not held & spot.mask)


def _held(spots: Iterable[Spot]) -> int:
    return sum(spot.mask for spot in spots)
