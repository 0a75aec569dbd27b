"""Fixes for images. One stays in the history, so a server that refuses it would refuse every later request."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ...common.jsonio import Json, as_dict, as_list, as_text, dicts, dumps
from ...wire.conversation import Conversation
from ...wire.events import Object
from ..causes import Cause
from ..diagnosis import Diagnosis, place_in
from .base import Case, Reach, lossy

_BLIND = "[An image was left out here, since this model cannot see images.]"
_REFUSED = "[An image was left out here, since the server did not take it.]"
_LISTS = ("content", "output", "parts", "images")
_PATH = re.compile(r"(?:messages|input|contents)[.\[]\d[\w.\[\]]*")
_MOST = re.compile(
    r"(?:at most|maximum of|up to|more than|limit(?: is| of|:)) (\d{1,4}) image|\b(?:one|single|multiple) image",
    re.IGNORECASE,
)
_URL = re.compile(r"\burls?\b", re.IGNORECASE)
_IN_A_RESULT = re.compile(r"(?<!\.)\btool.(?:result|message|output)|\brole\W+tool", re.IGNORECASE)
_TYPE = re.compile(r"\bimage/[\w+-]+")
_SIZE = re.compile(r"exceed|large|big|dimension|size", re.IGNORECASE)


@dataclass(frozen=True)
class _Image:
    holder: Object
    key: str
    item: Json
    indexes: tuple[int, ...]  # On the way to it, from the history.

    @property
    def written(self) -> str:
        """Gives its JSON without the cache mark, which moves from turn to turn."""
        return dumps({key: value for key, value in as_dict(self.item).items() if key != "cache_control"} or self.item)


def _is_image(item: Json) -> bool:
    media = (as_dict(each) for each in as_dict(item).values())
    kinds = [as_dict(item).get("type"), *(each.get("mimeType") or each.get("mime_type") for each in media)]
    return any(re.match(r"(?:input_)?image(?:_url|/|\Z)", as_text(kind)) for kind in kinds)


def _images_in(holder: Object, indexes: tuple[int, ...]) -> Iterator[_Image]:
    for key in _LISTS:
        for index, item in enumerate(as_list(holder.get(key))):
            if key == "images" or _is_image(item):
                yield _Image(holder, key, item, (*indexes, index))
            elif len(indexes) == 1:
                yield from _images_in(as_dict(item), (*indexes, index))


def _images(conversation: Conversation) -> list[_Image]:
    return [image for index, item in enumerate(conversation.history) for image in _images_in(as_dict(item), (index,))]


def _leave_out(case: Case, is_unwanted: Callable[[_Image], bool], line: str) -> None:
    for image in () if case.request.server_keeps_history else filter(is_unwanted, _images(case.conversation)):
        holder, items = image.holder, image.holder[image.key]
        if image.key == "images":
            items.remove(image.item)
            holder["content"] = f"{as_text(holder.get('content'))}\n{line}".lstrip()
            continue
        mark = {key: value for key, value in image.item.items() if key == "cache_control"}
        items[image.indexes[-1]] = case.conversation.text_item | {"text": line} | mark
        if all(each.keys() == {"type", "text"} for each in dicts(items)):  # Some servers take nothing but a string.
            holder[image.key] = "\n\n".join(as_text(each["text"]) for each in dicts(items))


def _of_the_named_kind(message: str, images: list[_Image], history: list[Json]) -> list[_Image]:
    """Gives the images that come by URL, have a type or stand in a tool's result, if the error speaks of that."""
    if _URL.search(message):
        return [image for image in images if '"http' in image.written]
    if _IN_A_RESULT.search(message):
        return [image for image in images if image.holder is not history[image.indexes[0]] or _is_result(image.holder)]
    refused_type = _TYPE.findall(message)
    return [image for image in images if len(refused_type) == 1 and refused_type[0] in image.written[:200]]


def _is_result(item: Object) -> bool:
    return item.get("role") == "tool" or "call_id" in item


def refused(diagnosis: Diagnosis, case: Case) -> list[int]:
    """Gives those that the error points to, or the oldest of too many. Failing that, the largest or the newest."""
    images, message = _images(case.conversation), diagnosis.message
    if most := _MOST.search(message):
        return [hash(image.written) for image in images[: len(images) - int(most[1] or 1)]]
    if of_a_kind := _of_the_named_kind(message, images, case.conversation.history):
        return [hash(image.written) for image in of_a_kind]
    places = [*diagnosis.places, *map(place_in, _PATH.findall(message))]
    paths = [tuple(step for step in place if isinstance(step, int)) for place in places]
    named = [image for image in images if any(path and image.indexes[: len(path)] == path for path in paths)] or images
    if _SIZE.search(message):
        named.sort(key=lambda image: len(image.written))
    return [hash(image.written) for image in named[-1:]]


@lossy("images", Cause.IMAGES, reach=Reach.JSON)
def leave_out_all(case: Case) -> None:
    """Replaces each image with a line which says that it was left out."""
    _leave_out(case, lambda _: True, _BLIND)


@lossy("image-refused", Cause.ONE_IMAGE, reach=Reach.JSON, aim=refused)
def leave_out_refused(case: Case) -> None:
    """Replaces an image that the provider refused with a line which says that it was left out."""
    _leave_out(case, lambda image: hash(image.written) == case.target, _REFUSED)
