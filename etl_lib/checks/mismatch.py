"""What the listener found: the reject and the warning `mismatch`, the failure `max_mismatched`, and its doubts."""

from collections import Counter
from collections.abc import Iterator

import pyarrow as pa

from etl_lib.arrow import among, equals
from etl_lib.catalog.version import Snapshot
from etl_lib.checks.findings import Marks
from etl_lib.checks.rejecting import reject
from etl_lib.checks.review import Review, Row
from etl_lib.columns.listening import stored
from etl_lib.listener.verdicts import CUT, FITS, WRONG
from etl_lib.schema.findings import Finding, Skipped
from etl_lib.schema.rejects import Reason
from etl_lib.settings import DatasetSettings
from etl_lib.wording import plural, shorten

_NAMED = "listed where mismatch > 0 and reason in ('', 'mismatch')"
_LEAST_TO_STOP = 5  # in a run of a few corrections, one slip would be a large share


def reject_mismatched(rows: pa.Table, settings: DatasetSettings) -> pa.Table:
    """Reject them in `train` only: to leave out held-out clips that are hard to hear would flatter the error rates."""
    named = among(rows["fit"], [WRONG, CUT]) & equals(rows["split"], "train") & settings.checks.listen
    named &= ~equals(rows["decision"], "keep")
    return reject(
        rows, named, Reason.MISMATCH, lambda row: f"{describe_mismatch(row)}. Correct the transcript or the audio."
    )


def mismatches(review: Review) -> Iterator[Marks | Skipped]:
    if not review.draft.settings.checks.listen:
        yield Skipped(check="mismatch", why="checks.listen is off.", due=False)
        return
    fits = _fits(review.draft)
    held_out, rejected = fits[WRONG] + fits[CUT], review.draft.rejects.get(Reason.MISMATCH, 0)
    if held_out or rejected:
        message = (
            "The transcript does not fit the audio in {}. "
            + _cause(review, "true")
            + f"The {rejected:,} of train are left out. " * bool(rejected)
            + f"The {held_out:,} that are held out stay, and count in the error rates. " * bool(held_out)
            + "Play them with `speech-etl review`, and keep, correct or exclude each."
        )
        columns = ["text", "heard", "fit"]
        yield Marks(
            "mismatch",
            _NAMED,
            message.format,
            describe_mismatch,
            "mismatch",
            columns,
            wrong="reason = ''",
            by_part=True,
        )
    if untold := review.draft.accepted - fits[WRONG] - fits[CUT] - fits[FITS]:
        yield Skipped(check="mismatch", why=_why_not(review.draft, untold), due=_is_due(review))


def _fits(version: Snapshot) -> Counter[str]:
    return sum((Counter(part.tallies.get(stored.NAME)) for part in version.parts), Counter())


def describe_mismatch(row: Row) -> str:
    if row["delay"]:
        cause = f"the cues of its file are {_off(row['delay'])} here, which source.retime=true corrects"
    elif row["shift"]:
        cause = f"the transcript {_away(row['shift'])} fits its audio"
    elif row["fit"] == CUT:
        cause = "the audio seems to stop before the transcript does"
    else:
        cause = "the transcript does not fit" if row["heard"] else "no speech was heard"
    return f"{cause} (score {row['mismatch']:.2f}): “{shorten(row['text'])}”, heard as “{shorten(row['heard'])}”"


def _away(shift: int) -> str:
    return f"{plural(abs(shift), 'row')} {'below' if shift > 0 else 'above'}"


def _off(delay: float) -> str:
    return f"{abs(delay):.1f} s {'late' if delay > 0 else 'early'}"


def _cause(review: Review, among: str) -> str:
    """Return a sentence for the file with the most cues that are off, and one for a shift of rows."""
    review.by_part("named", f"select part, recording, delay, shift, new from {_NAMED}")
    rows = f"named where {among}"
    query = f"""select count(*) over (), quantile_disc(delay, [0.1, 0.5, 0.9]) from {rows} and delay <> 0
        group by recording order by count(*) desc, 2 limit 1"""
    said = ""
    for files, (least, usual, most) in review.sql(query):
        off = _off(usual) if most - least < 1 else f"from {_off(least)} to {_off(most)}"
        said = (
            f"The cues of {plural(files, 'file')} are off{', such as' * (files > 1) or ':'} {off}. "
            "Set source.retime=true to move them to where their text is spoken. "
        )
    return said + _shift(review, rows)


def _shift(review: Review, rows: str) -> str:
    """Return a sentence if one shift explains many rows. Swapped pairs shift both ways, and so give none."""
    found = dict(review.sql(f"select shift, count(*) from {rows} group by shift"))
    shift = max(found.keys() - {0}, key=found.__getitem__, default=0)
    if not shift or found[shift] < max(3, sum(found.values()) / 4, 2 * found.get(-shift, 0)):
        return ""
    return (
        f"The source's transcripts are shifted by {plural(abs(shift), 'row')}: "
        f"{found[shift]:,} of these clips fit the transcript {_away(shift)} their own. "
    )


def _why_not(draft: Snapshot, untold: int) -> str:
    listener, seconds = stored.listener_of(draft), sum(part.transcribed_seconds for part in draft.parts)
    if listener and listener.file:
        return (
            f"the listener could not tell for {plural(untold, 'utterance')}. Either their speech is unlike any that it "
            "has learnt, and too little to learn from, or most of their transcripts are wrong. Play a few."
        )
    if listener:
        return (
            f"the listener could not learn to hear from {seconds / 60:.0f} minutes. Either that is too little speech "
            "of this kind, or most transcripts are wrong. It will try again when half as much again has come. "
            "If they are subtitles, which may be off, set source.retime=true."
        )
    return (
        f"there is too little speech for the listener to learn from: {seconds / 60:.1f} minutes, where it needs at "
        f"least {stored.LEAST_SECONDS // 60}. It will listen to all of it once there is enough."
    )


def _is_due(review: Review) -> bool:
    review.by_part("untold", "select distinct part, partition from rows where untold")
    names = review.sql("select distinct partition from untold")
    return not all(review.draft.settings.checks.accepts("mismatch", name) for (name,) in names)


def too_many_mismatched(review: Review) -> Iterator[Finding]:
    checks, fits = review.draft.settings.checks, _fits(review.draft)
    if not (checks.listen and fits[WRONG] + fits[CUT] + review.draft.rejects.get(Reason.MISMATCH, 0)):
        return
    ((new, named),) = review.sql(
        "select count(*), count(*) filter (mismatch > 0) from opened where new and reason in ('', 'mismatch')"
    )
    if named >= _LEAST_TO_STOP and named / new > checks.max_mismatched:
        message = (
            f"The transcript does not fit the audio in {named:,} of this run's {new:,} new utterances "
            f"({named / new:.0%}; checks.max_mismatched is {checks.max_mismatched:g}). "
            f"{_cause(review, 'new and part in (from opened_parts)')}"
            "`speech-etl show --stopped --findings` lists them. Correct the source, or raise checks.max_mismatched."
        )
        yield Finding(check="max_mismatched", severity="failure", message=message)
