"""Warnings about single utterances: a transcript that does not fit its audio, noise, clipping, upsampling."""

from collections.abc import Iterator
from functools import partial

from etl_lib.checks.findings import Marks
from etl_lib.checks.review import Review, Row
from etl_lib.wording import shorten

# Speaking rates differ by language and style, so an utterance is held against the median of its peers.
FAST, SLOW = 2.5, 4.0  # pauses make honest speech slow more often than anything makes it fast
MIN_PEERS = 5
SLACK_SECONDS = 0.3  # one word, trimmed tight, is spoken at any rate
PAUSE_SECONDS = 3.0  # and may have this much silence around it
# In characters a second, what is out of reach in any script: these catch a corpus that is wrong throughout.
FASTEST, SLOWEST = 40.0, 0.5
# A quick reader of an alphabet reaches this, even among peers who spell letter by letter.
QUICK = 24.0

STEADY = 0.15  # of `audio.speech.swing`. Noise has about 0.02, and clean speech over 0.7

MAX_APART = 0.5
MAX_CLIPPED = 0.01
MIN_BANDWIDTH = 0.6  # of half the dataset's rate; telephone speech at 16 kHz has 0.5, with the resampler's skirt 0.56

# The median rate of each group of peers, from how many of them have each rate.
_USUAL = f"""
create or replace table usual as
with ranked as (
    select *, sum(utterances) over peers as total, sum(utterances) over (peers order by rate) as so_far
    from (select unnest(paces, recursive := true) from firsts) window peers as (partition by corpus, width)
)
select corpus, width, if(max(total) >= {MIN_PEERS}, min(rate), null) as usual
from ranked where so_far >= total / 2 group by corpus, width;
"""
_USUAL_BY_PART = """select distinct part, usual.*
from (select part, unnest(paces, recursive := true) from firsts) join usual using (corpus, width)"""
_SOUNDS = f"""select part, partition, arrival, source_rate,
    count_if(swing < {STEADY}::float) as steady, count(swing) as measured,
    bool_or(swing >= {STEADY}::float or (swing is null and seconds >= 2)) as has_speech
from rows group by all"""
_NOISY = """create or replace table noisy as
select partition, arrival from sounds group by all having sum(steady) > greatest(sum(measured) / 2, 2)"""


def speaking_rates(review: Review) -> Iterator[Marks]:
    def describe(row: Row) -> str:
        peers = "" if row["usual"] is None else f" against a usual {row['usual']:.1f}"
        return f"{row['rate']:.1f} characters a second{peers}, in {row['seconds']:.1f} s: “{shorten(row['text'])}”"

    review.sql(_USUAL)
    # The bounds on the rate alone follow from the full conditions. They let a query skip nearly every row unread.
    too_fast, too_slow = (
        f"least(greatest(coalesce(usual * {FAST}, {FASTEST}), if(width < 3, {QUICK}, 0)), {FASTEST})",
        f"greatest(usual / {SLOW}, {SLOWEST})",
    )
    ((low, high),) = review.sql(f"select max({too_slow}) + 0.1, min({too_fast}) - 0.1 from usual")
    if low is None:  # no row has a text
        return
    # As variables, since a query with other numbers would have to count every part again.
    review.sql(f"set variable low = {low}::float; set variable high = {high}::float")
    paced = "rows join usual using (corpus, width)"
    marks = partial(Marks, detail=describe, columns=["text"], wrong="true", by_part=True, facts=_USUAL_BY_PART)
    fast = f"rate > getvariable('high') and characters > {too_fast} * (seconds + {SLACK_SECONDS})"
    message = (
        "The transcript is too long for the audio in {}. Check for audio that is cut off or text that belongs to "
        "another clip; correct or exclude them."
    )
    badness = "rate / coalesce(usual, 1)"
    yield marks("long_transcripts", f"{paced} where {fast}", message.format, badness=badness)
    slow = f"characters > 0 and rate < getvariable('low') and characters < {too_slow} * (seconds - {PAUSE_SECONDS})"
    message = (
        "The transcript is too short for the audio in {}. Check for missing words or long silence; correct, segment "
        "or exclude them."
    )
    badness = "coalesce(usual, 1) * seconds / characters"
    yield marks("short_transcripts", f"{paced} where {slow}", message.format, badness=badness)


def no_speech(review: Review) -> Iterator[Marks]:
    """Mark clips whose sound is steady. One drawn-out word can be so too, so a clip under a second counts only in a
    mostly steady delivery, and one under two seconds only in a dataset that has speech."""
    review.by_part("sounds", _SOUNDS)
    ((is_any_steady, has_speech),) = review.sql("select sum(steady) > 0, bool_or(has_speech) from sounds")
    if not is_any_steady:
        return
    steady, facts = f"rows where swing < {STEADY}::float", None
    if has_speech:
        review.sql(_NOISY)
        rows = f"{steady} and (seconds >= 1 or (partition, arrival) in (from noisy))"
        facts = "select distinct part, arrival from sounds semi join noisy using (partition, arrival)"
    else:
        rows = f"{steady} and seconds >= 2"
    message = (
        "There is no speech in {}: the sound has no syllables, as in hiss, hum or wind. Check the microphone, the "
        "channel and how the files were converted; record them again, or exclude them."
    )
    measured = "no syllables in all of its {0[seconds]:.1f} s"
    yield Marks(
        "no_speech",
        rows,
        message.format,
        measured.format,
        "-swing",
        new="new_audio",
        wrong="true",
        by_part=True,
        facts=facts,
    )


def mixed_channels(review: Review) -> Iterator[Marks]:
    message = (
        "The channels hold different sound in {}, and were mixed. If each is one side of a call, choose one with "
        "source.channel, or give each row its own in a column `channel`: 0 or A, 1 or B."
    )
    rows = f"rows where apart > {MAX_APART}"
    measured = "the loudness of its channels has a correlation of {:.2f}"
    yield Marks(
        "mixed_channels",
        rows,
        message.format,
        lambda row: measured.format(1 - row["apart"]),
        "apart",
        new="new_audio",
        wrong="true",
        by_part=True,
    )


def clipping(review: Review) -> Iterator[Marks]:
    message = (
        f"The audio is clipped in {{}}: over {MAX_CLIPPED:.0%} of the samples are at full scale. Record or convert "
        "with less gain, or exclude them."
    )
    measured = "{0[clipped]:.1%} of samples at full scale"
    rows = f"rows where clipped > {MAX_CLIPPED}"
    yield Marks("clipping", rows, message.format, measured.format, "clipped", new="new_audio", by_part=True)


def upsampling(review: Review) -> Iterator[Marks]:
    rate = review.draft.settings.features.sample_rate

    def message(how_many: str) -> str:
        review.by_part("sounds", _SOUNDS)
        ((highest,),) = review.sql("select max(source_rate) from sounds")
        if highest < rate:
            cause = f"the files have a lower rate than features.sample_rate, {rate:,} Hz"
            remedy = f"Set features.sample_rate={highest}, unless the model must take audio at the higher rate."
        else:
            cause = f"it stops short of the {rate // 2:,} Hz that features.sample_rate={rate} covers"
            remedy = "Use the original recordings, lower features.sample_rate, or exclude them."
        return f"The audio is upsampled in {how_many}: {cause}. {remedy}"

    rows = f"rows where source_rate < {rate} or reach <= {MIN_BANDWIDTH * rate / 2}"
    measured = "stored at {0[source_rate]:,} Hz, with nothing above {0[reach]:,.0f} Hz"
    yield Marks("upsampled", rows, message, measured.format, "-reach", new="new_audio", by_part=True)
