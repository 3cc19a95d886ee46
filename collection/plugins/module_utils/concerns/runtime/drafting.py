"""Working out what an engine's files are to hold. Nothing here writes to the node."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...core.errors import NotConverged, Refused
from . import other_owners, toolkit_config
from .declaration import DeclaredRuntime
from .engine import Engine
from .ledger import Draft, Files, Purpose
from .settings import NVIDIA, EngineSettings


@dataclass(frozen=True)
class Proposal:
    draft: Draft
    # What the engine makes of the draft's files.
    settings: EngineSettings
    # What the draft mends.
    shortfalls: Sequence[str] = ()


@dataclass(frozen=True)
class Drafter:
    engine: Engine
    declared: DeclaredRuntime
    # The files that the engine reads, in its order.
    paths: Sequence[str]

    def propose(self, present: Draft) -> Proposal:
        """Take back what is no longer declared, then find a file in which the rest takes effect."""
        kept = self._judged(present.keeping_only(self._purposes(), self.engine.host))
        if not self.declared.present:
            self._require_removable(present, kept)
            return kept
        shortfalls = self.engine.shortfalls(kept.settings, self.declared)
        if other_owners.operator_owns_runtime(self.engine.host, kept.settings, self.declared):
            if shortfalls:
                raise other_owners.operator_refusal(shortfalls)
            return kept
        return self._with_low_level(replace(self._mended(kept), shortfalls=shortfalls) if shortfalls else kept)

    def _mended(self, kept: Proposal) -> Proposal:
        engine = self.engine
        # An unusable runtime that farfleet wrote is made afresh, because its other settings may be wrong too.
        if NVIDIA in kept.settings.runtimes and not kept.settings.has_nvidia:
            kept = self._judged(kept.draft.taking_back({Purpose.RUNTIME}))
        sources = self._sources(kept.draft)
        targets = engine.targets(sources)
        for target in targets:
            tried = self._judged(kept.draft.claiming(engine.claims(sources, target, kept.settings, self.declared)))
            remaining = engine.shortfalls(tried.settings, self.declared)
            if not remaining:
                return tried
        later = self.paths[self.paths.index(targets[0]) + 1 :]
        raise NotConverged(
            f"the settings would have no effect here: even with them, {' and '.join(remaining)}",
            where=target,
            remedy=f"Take the conflicting setting out of {' or '.join(later)}."
            if later
            else f"This {engine.name} ignores that version of the file's format, or the way that a key is spelt."
            " Migrate the file to a current version, with each key once and in lower case.",
        )

    def _with_low_level(self, proposal: Proposal) -> Proposal:
        file = proposal.draft.files[toolkit_config.PATH]
        claim = toolkit_config.low_level_claim(self.engine.host, file, proposal.settings)
        if claim is None:
            return proposal
        shortfall = f"nvidia-container-runtime would not find {claim.value[0]}"
        return Proposal(proposal.draft.claiming([claim]), proposal.settings, [*proposal.shortfalls, shortfall])

    def _require_removable(self, present: Draft, kept: Proposal) -> None:
        if kept.draft.files == present.files:
            return
        name, settings = self.engine.name, kept.settings
        if settings.default == NVIDIA and NVIDIA not in settings.runtimes:
            raise Refused(
                "a setting that is not farfleet's makes nvidia the default runtime,"
                f" and {name} would not start without it",
                where=self.engine.config_path,
                remedy="Choose another default there, and run again.",
            )
        if settings.rejections and not self._judged(present).settings.rejections:
            raise Refused(
                f"{name} could run no containers without farfleet's settings: {' and '.join(settings.rejections)}",
                where=self.engine.config_path,
                remedy="Make one of your own runtimes the default there, and run again.",
            )

    def _judged(self, draft: Draft) -> Proposal:
        return Proposal(draft, self.engine.effective(self._sources(draft)))

    def _sources(self, draft: Draft) -> Files:
        return {path: draft.files[path] for path in self.paths}

    def _purposes(self) -> set[Purpose]:
        purposes = {
            Purpose.RUNTIME: self.declared.present,
            Purpose.GROUNDWORK: self.declared.present,
            Purpose.DEFAULT: self.declared.default is True,
            Purpose.NOT_DEFAULT: self.declared.default is False,
            Purpose.CDI: self.declared.cdi,
        }
        return {purpose for purpose, wanted in purposes.items() if wanted}
