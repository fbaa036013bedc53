"""Skills that the operator puts in the team's library: the bundled ones, and those of external folders."""

from collections.abc import Iterable
from typing import Literal

from controller.accounts import OPERATOR
from controller.library.catalog import Library, team_slot
from controller.library.checks import find_hazards
from controller.library.gate import Files, read_revision
from controller.library.records import TEAM, Install, Uninstall
from controller.library.storage import get_revision, put_revision

Source = Literal["bundled", "external"]


def install(library: Library, source: Source, skills: Iterable[Files], *, complete: bool = True) -> list[str]:
    """Bring the team's library into line with a source, and return a remark on each skill that was left out.

    A version that the team has promoted is kept, and a name that was revoked stays out. If the listing is
    `complete`, what the source no longer has is taken out.
    """
    revisions, remarks = dict(map(read_revision, skills)), []
    flagged = {
        name: sorted({f.code for f in find_hazards(revision.files)}) for name, revision in revisions.items()
    }
    with library.writing(OPERATOR) as (_, draft):
        holdings = draft.holdings
        ours = {
            v.slot.key: v for v in holdings.in_scope(TEAM) if not v.proposal and v.provenance.writer == source
        }
        for name, revision in revisions.items():
            slot = team_slot(name)
            revoked = {
                revision.digest,
                *(version.digest for version in holdings.history(slot)),
            } & holdings.revoked.keys()
            if revoked or (holdings.current(slot) and name not in ours):
                continue
            if name in ours and get_revision(draft.connection, ours[name].digest).reads_as(revision):
                continue
            if flagged[name]:
                remarks.append(
                    f"The {source} skill {name} was left out ({', '.join(flagged[name])}). "
                    "Import it, then share it for review."
                )
                continue
            put_revision(draft.connection, revision)
            change = Install(base=holdings.base(slot), parent=None, writer=source, observed=None)
            draft.append(OPERATOR, slot, revision.digest, change)
        for name in ours.keys() - revisions.keys() if complete else ():
            draft.append(OPERATOR, ours[name].slot, ours[name].digest, Uninstall())
    return remarks
