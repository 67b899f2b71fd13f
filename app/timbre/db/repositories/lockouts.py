"""The lockout columns of the speakers table."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass

from sqlalchemy import Executable, bindparam, select

from timbre.db.repositories.speakers import SpeakerIdentity, SpeakerRef
from timbre.db.tables import speakers
from timbre.db.transactions import Transaction

_OF_SPEAKER = speakers.c.number == bindparam("row_id")
_STATE_COLUMNS = (speakers.c.rejections, speakers.c.pauses, speakers.c.paused_until, speakers.c.used_at)
_UPDATE_UNLOCKED = (
    speakers.update().where(_OF_SPEAKER, speakers.c.paused_until <= bindparam("unlocked_by")).returning(*_STATE_COLUMNS)
)
_COUNT_ACCEPT = _UPDATE_UNLOCKED.values(used_at=bindparam("now"), rejections=0, pauses=0)
_COUNT_REJECTION = _UPDATE_UNLOCKED.values(rejections=speakers.c.rejections + bindparam("increment"))
_LOCK_STATE = select(*_STATE_COLUMNS).where(_OF_SPEAKER).with_for_update()
_SELECT_LOCKOUT_END = select(speakers.c.paused_until).where(_OF_SPEAKER)


@dataclass(frozen=True)
class LockoutState:
    rejection_count: int  # since the last accept or lockout
    lockout_count: int  # since the last accept
    locked_until: float
    used_at: float


def count_accept(transaction: Transaction, speaker: SpeakerRef, now: float, unlocked_by: float) -> LockoutState | None:
    """Reset the counts. Return None, changing nothing, if the speaker is erased or locked out past `unlocked_by`."""
    return _fetch_state(transaction, _COUNT_ACCEPT, row_id=speaker.row_id, now=now, unlocked_by=unlocked_by)


def count_rejection(
    transaction: Transaction, speaker: SpeakerRef, increment: int, unlocked_by: float
) -> LockoutState | None:
    """Return None, changing nothing, if the speaker is erased or locked out past `unlocked_by`."""
    parameters = {"row_id": speaker.row_id, "increment": increment, "unlocked_by": unlocked_by}
    return _fetch_state(transaction, _COUNT_REJECTION, **parameters)


def lock_state(transaction: Transaction, speaker: SpeakerRef) -> LockoutState | None:
    """Read the state and lock its row until the transaction ends. Return None if the speaker is erased."""
    return _fetch_state(transaction, _LOCK_STATE, row_id=speaker.row_id)


def find_lockout_end(transaction: Transaction, speaker: SpeakerRef) -> float | None:
    """Return None if the speaker is erased."""
    return transaction.connection.scalar(_SELECT_LOCKOUT_END, {"row_id": speaker.row_id})


def update_state(
    transaction: Transaction, speaker: SpeakerRef, *, rejection_count: int, lockout_count: int, locked_until: float
) -> None:
    values = {"rejections": rejection_count, "pauses": lockout_count, "paused_until": locked_until}
    transaction.connection.execute(speakers.update().filter_by(number=speaker.row_id), values)


def end_lockout(transaction: Transaction, speaker: SpeakerRef, locked_until: float) -> bool:
    """End the speaker's lockout only if it lasts until `locked_until`, and return whether it did."""
    statement = speakers.update().filter_by(number=speaker.row_id, paused_until=locked_until).values(paused_until=0)
    return bool(transaction.connection.execute(statement).rowcount)


def cap_lockouts(transaction: Transaction, max_locked_until: float) -> None:
    statement = speakers.update().where(speakers.c.paused_until > max_locked_until)
    transaction.connection.execute(statement, {"paused_until": max_locked_until})


def list_states(transaction: Transaction) -> dict[SpeakerIdentity, LockoutState]:
    query = select(speakers.c.tenant_id, speakers.c.name, speakers.c.created_at, *_STATE_COLUMNS)
    return {SpeakerIdentity(*row[:3]): LockoutState(*row[3:]) for row in transaction.connection.execute(query)}


def merge_states(transaction: Transaction, other_states: Mapping[SpeakerIdentity, LockoutState]) -> None:
    """Raise each speaker's counts, lockout end and last use to those in `other_states`."""
    for identity, state in list_states(transaction).items():
        merged_values = tuple(map(max, astuple(state), astuple(other_states.get(identity, state)), strict=True))
        if merged_values != astuple(state):
            statement = speakers.update().filter_by(tenant_id=identity.tenant_id, name=identity.speaker_id)
            transaction.connection.execute(statement.values(dict(zip(_STATE_COLUMNS, merged_values, strict=True))))


def _fetch_state(transaction: Transaction, statement: Executable, **parameters: float) -> LockoutState | None:
    row = transaction.connection.execute(statement, parameters).first()
    return None if row is None else LockoutState(row.rejections, row.pauses, row.paused_until, row.used_at)
