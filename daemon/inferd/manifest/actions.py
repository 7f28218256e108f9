"""A stream's `rules` and `clips`, and the entries of `sinks`."""

from typing import Annotated

from msgspec import Meta

from inferd.manifest.values import File, Name, NotNegative, Positive, SecretFile, Section, Text, about

Names = Name | tuple[Name, ...]
Texts = Text | tuple[Text, ...]
MOST_CLIP_SIDE_S = 60


class FiledAnswers(tuple[str, ...]):
    """A rule's `answer`, as it was read from a file."""

    path: str


class RuleSpec(Section, frozen=True, kw_only=True):
    """It holds while all of its keys do."""

    label: Annotated[Texts, about("Only tracks with this label, or one of these")] = ()
    zone: Annotated[Text | None, about("Only tracks in this zone, or this zone's answer")] = None
    answer: Annotated[File | tuple[Text, ...] | None, about("Only these answers: a list, or a file of one a line")] = (
        None
    )
    of: Annotated[Text | None, about("count, speed_kmh, score, value, or the name of one of several values")] = None
    above: Annotated[float | None, about("That number must be more than this")] = None
    below: Annotated[float | None, about("That number must be less than this")] = None
    clear: Annotated[float | None, about("It ends only once the number is past this")] = None
    for_s: Annotated[NotNegative, about("How long it must hold before it starts")] = 0
    during: Annotated[Texts, about("Local days and hours, such as Mon-Fri 07:00-17:00")] = ()
    send: Annotated[Names, about("The sinks that hear when it starts and ends")] = ()


class ClipSpec(Section, frozen=True, kw_only=True):
    before_s: Annotated[float, Meta(ge=0, le=MOST_CLIP_SIDE_S), about("How long before its event a clip begins")] = 5
    after_s: Annotated[float, Meta(ge=0, le=MOST_CLIP_SIDE_S), about("How long after its last event it ends")] = 5


class SinkSpec(Section, frozen=True, kw_only=True):
    """A topic or a webhook of this machine's."""

    url: Annotated[Text, about("mqtt:TOPIC, or an http:// or https:// address to POST to")]
    payload: Annotated[Text | None, about("Fixed text, or a template with {fields}. Default: the event's JSON")] = None
    max_age_s: Annotated[
        Positive | None, about("Nothing older is sent. Default: 10, or no limit for a webhook with fields")
    ] = None
    retain: Annotated[bool, about("Have the broker keep the last message")] = False
    broker: Annotated[Text | None, about("The URL of the topic's broker. Default: the node's")] = None
    username: Annotated[Text | None, about("The user to log in to `broker` as")] = None
    password_file: Annotated[SecretFile | None, about("A file that holds that user's password")] = None
    token_file: Annotated[SecretFile | None, about("A file that holds the webhook's bearer token")] = None
    ca_file: Annotated[File | None, about("Verify the broker or the webhook against this certificate")] = None


def listed(one_or_more: str | tuple[str, ...]) -> tuple[str, ...]:
    return (one_or_more,) if isinstance(one_or_more, str) else one_or_more
