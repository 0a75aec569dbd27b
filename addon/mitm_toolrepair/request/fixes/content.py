"""Fixes for images and other content, which stay in the history to be refused again."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ...common.jsonio import Json, Object, as_dict, as_list, as_text, dicts, dig, dumps, only, without
from ..causes import ONLY_TEXT, Cause
from ..diagnosis import Diagnosis, place_in
from .base import EVERY_ROUND, Case, Fixes, Reach
from .fields import complaint_of
from .history import TOOL_IS_AVAILABLE

_BLIND = "[An image was left out here, since this model cannot see images.]"
_REFUSED = "[An image was left out here, since the server did not take it.]"
_UNKNOWN = "[A part of the kind {} was left out here, since the server does not take it.]"
_USUAL_KINDS = re.compile(r"(?:|\w*text|tool_use|tool_result|\w*thinking)\Z")  # Other fixes see to these.
_REFUSED_TEXT = re.compile(r"(?:value|variant|tag|type):? ['`](\w*text)['`]")  # Each format has its own word for it.
_WORD_KEYS = ("query", "text", "refusal")
_OF_CONTENT = (Cause.FIELD, Cause.PLACE, Cause.IMAGES, Cause.ONE_IMAGE)  # An error may list images among its kinds.
_LISTS = ("content", "output", "parts", "images")
_PATH = re.compile(r"(?:messages|input|contents)[.\[]\d[\w.\[\]]*")
_MOST = re.compile(
    r"(?i)(?:at most|maximum of|up to|more than|limit(?: is| of|:)) (\d{1,4}) image|\b(?:one|single|multiple) image"
)
_URL = re.compile(r"\burls?\b", re.IGNORECASE)
_IN_A_RESULT = re.compile(r"(?<!\.)\btool.(?:result|message|output)|\brole\W+tool", re.IGNORECASE)
_TYPE = re.compile(r"\bimage/[\w+-]+")
_SIZE = re.compile(r"exceed|large|big|dimension|size", re.IGNORECASE)
fixes = Fixes(Reach.JSON)


@dataclass(frozen=True)
class _Part:
    holder: Object
    key: str
    item: Json
    indexes: tuple[int, ...]  # On the way to it, from the history.

    @property
    def written(self) -> str:
        """Gives its JSON without the cache mark, which moves from turn to turn."""
        return dumps(without(self.item, "cache_control") or self.item)

    @property
    def kind(self) -> str:
        return as_text(dig(self.item, "type"))

    @property
    def is_in_a_result(self) -> bool:
        return len(self.indexes) > 2 or self.holder.get("role") == "tool" or "call_id" in self.holder

    @property
    def is_image(self) -> bool:
        media = (as_dict(each) for each in as_dict(self.item).values())
        kinds = [self.kind, *(as_text(each.get("mimeType") or each.get("mime_type")) for each in media)]
        return self.key == "images" or any(re.match(r"(?:input_)?image(?:_url|/|\Z)", kind) for kind in kinds)


def _parts_in(holder: Object, indexes: tuple[int, ...]) -> Iterator[_Part]:
    for key in _LISTS:
        for index, item in enumerate(as_list(holder.get(key))):
            yield _Part(holder, key, item, (*indexes, index))
            if dig(item, "type") == "tool_result" and len(indexes) == 1:
                yield from _parts_in(item, (*indexes, index))


def _parts(case: Case) -> list[_Part]:
    history = [] if case.request.server_keeps_history else case.conversation.history
    return [part for index, item in enumerate(history) for part in _parts_in(as_dict(item), (index,))]


def _images(case: Case) -> list[_Part]:
    return [part for part in _parts(case) if part.is_image]


def _write_as_text(case: Case, parts: list[_Part], text_of: Callable[[_Part], str]) -> None:
    for part in parts:
        if part.key == "images":
            part.holder[part.key].remove(part.item)
            part.holder["content"] = f"{as_text(part.holder.get('content'))}\n{text_of(part)}".lstrip()
        else:
            mark = {} if part.kind == "text" else only(part.item, "cache_control")
            part.holder[part.key][part.indexes[-1]] = case.conversation.text_item | {"text": text_of(part)} | mark
    for part in parts:  # Some servers take nothing but a string.
        items = dicts(part.holder[part.key])
        if items and all(each.keys() == {"type", "text"} for each in items):
            part.holder[part.key] = "\n\n".join(as_text(each["text"]) for each in items)


def _pointed_at(diagnosis: Diagnosis, parts: list[_Part]) -> list[_Part]:
    places = [*diagnosis.places, *map(place_in, _PATH.findall(diagnosis.message))]
    paths = [tuple(step for step in place if isinstance(step, int)) for place in places]
    return [part for part in parts if any(path and part.indexes[: len(path)] == path for path in paths)]


def _of_the_named_kind(message: str, images: list[_Part]) -> list[_Part]:
    """Gives the images that come by URL, have a type or stand in a result, as the error says."""
    if _URL.search(message):
        return [image for image in images if '"http' in image.written]
    if _IN_A_RESULT.search(message):
        return [image for image in images if image.is_in_a_result]
    refused_type = _TYPE.findall(message)
    return [image for image in images if len(refused_type) == 1 and refused_type[0] in image.written[:200]]


def refused(diagnosis: Diagnosis, case: Case) -> list[int]:
    """Gives those pointed at, or the oldest of too many, or else the largest or the newest."""
    images, message = _images(case), diagnosis.message
    if most := _MOST.search(message):
        return [hash(image.written) for image in images[: len(images) - int(most[1] or 1)]]
    if of_a_kind := _of_the_named_kind(message, images):
        return [hash(image.written) for image in of_a_kind]
    named = _pointed_at(diagnosis, images) or images
    if _SIZE.search(message):
        named.sort(key=lambda image: len(image.written))
    return [hash(image.written) for image in named[-1:]]


def names_references(diagnosis: Diagnosis, case: Case) -> list[None]:
    return [None] if "tool_reference" in unknown_kinds(diagnosis, case) else []


@fixes.harmless("tool-reference", *_OF_CONTENT, aim=names_references, guessed_in=EVERY_ROUND)
def write_references(case: Case) -> None:
    """Writes references to tools as text, and declares the tools that were deferred."""
    references = [part for part in _parts(case) if part.kind == "tool_reference"]
    _write_as_text(case, references, lambda part: TOOL_IS_AVAILABLE.format(part.item.get("tool_name")))
    for tool in case.conversation.declarations() if references else ():
        tool.holder.pop("defer_loading", None)


def unknown_kinds(diagnosis: Diagnosis, case: Case) -> list[str]:
    """Gives the kinds that the error names or points at, or all if it asks for plain text."""
    every_part = _parts(case)
    parts = [part for part in every_part if not (part.is_image or _USUAL_KINDS.match(part.kind))]
    complaint = complaint_of(diagnosis).partition("should be")[0]
    words, of_text = re.findall(r"\w+", complaint), _REFUSED_TEXT.findall(complaint)
    named = [part for part in parts if part.kind in words] or _pointed_at(diagnosis, parts)
    if named := named or [part for part in every_part if part.kind in of_text]:
        return sorted({part.kind for part in named})
    wants_text = re.search(ONLY_TEXT, diagnosis.message, re.IGNORECASE) and not _images(case)
    return [*sorted({part.kind for part in parts}), "text"] if wants_text else []


def _words_in(value: Json) -> Iterator[str]:
    for item in dicts(as_list(value) or [value]):
        keys = (*_WORD_KEYS, "data") if item.get("type") == "text" else _WORD_KEYS
        yield from filter(None, (as_text(item.get(key)) for key in keys))
        yield from (words for inner in item.values() if isinstance(inner, dict | list) for words in _words_in(inner))


@fixes.lossy("content-parts", *_OF_CONTENT, aim=unknown_kinds)
def write_parts(case: Case) -> None:
    """Writes a kind of content that the provider does not know as text, or as a line which says that it went."""

    def text_of(part: _Part) -> str:
        if part.kind == "text":
            return as_text(part.item.get("text"))
        return "\n".join(_words_in(part.item)) or _UNKNOWN.format(part.kind)

    _write_as_text(case, [part for part in _parts(case) if part.kind == case.target], text_of)


@fixes.lossy("images", Cause.IMAGES)
def leave_out_all(case: Case) -> None:
    """Replaces each image with a line which says that it was left out."""
    _write_as_text(case, _images(case), lambda _: _BLIND)


@fixes.lossy("image-refused", Cause.ONE_IMAGE, aim=refused)
def leave_out_refused(case: Case) -> None:
    """Replaces an image that the provider refused with a line which says that it was left out."""
    _write_as_text(case, [each for each in _images(case) if hash(each.written) == case.target], lambda _: _REFUSED)
