"""Reading a user's XML, which may not declare entities: a few lines of those can stand for gigabytes, or for a file."""

from collections.abc import Iterable, Iterator
from typing import Literal
from xml.etree import ElementTree

_DECLARATION = b"<!DOCTYPE"


class BadXml(ValueError):
    """The message is the cause."""


def without_entities(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the blocks of a document, or raise BadXml before the one that could declare an entity."""
    end = b""
    for block in blocks:
        text = end + block.replace(b"\0", b"")  # it may be UTF-16
        if _DECLARATION in text:
            raise BadXml("it has a DOCTYPE, which may declare XML entities")
        end = text[-len(_DECLARATION) :]
        yield block


def xml_events(blocks: Iterable[bytes], *events: Literal["start", "end"]) -> Iterator[tuple[str, ElementTree.Element]]:
    """Parse a document piece by piece. Raises BadXml."""
    parser: ElementTree.XMLPullParser = ElementTree.XMLPullParser(events)
    try:
        for block in without_entities(blocks):
            parser.feed(block)
            yield from parser.read_events()  # type: ignore[misc]
        parser.close()
    except (ElementTree.ParseError, LookupError, ValueError) as error:  # the last two are of its stated encoding
        raise BadXml(str(error)) from None


def xml_root(content: bytes) -> ElementTree.Element:
    """Parse a whole document. Raises BadXml."""
    (_, root), *_ = xml_events([content], "start")
    return root
