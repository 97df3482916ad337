"""Replaces secrets in what comes back with their placeholders, in the encodings that servers commonly echo."""

import base64
import html
import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote

# A shorter piece of base64 would turn up in innocent data.
_SHORTEST_ENCODED = 6
# A tool chooses its Basic logins, and each one is another search through every response.
_MOST_EXTRA_CHARACTERS = 2048
# Anything that looks like one escaped character, or one escaped byte, of a URL, JSON or HTML.
_ESCAPE = re.compile(rb"%(?:25)?[\dA-Fa-f]{2}|\\(?:u[Dd][89ABab]\w\w\\)?u[\dA-Fa-f]{4}|\\[ -~]|&#?\w{1,8};")


class _Find(NamedTuple):
    start: int
    end: int
    stand_in: bytes


class Scrubber:
    """Searches data as it is, and again with its escapes undone. Both take linear time, whatever the secret is."""

    def __init__(self) -> None:
        self._values: set[str] = set()
        self._extras: set[str] = set()
        # Each form of a secret, and what takes its place.
        self._stand_ins: dict[bytes, bytes] = {}
        # Each way to escape a character that some form holds, and what it stands for.
        self._escapes: dict[bytes, bytes] = {}
        self._alphabet = b""
        self._longest = 0

    def add(self, value: str, stand_in: str) -> None:
        """Adds a secret value in all its encodings. Adding the same one again costs nothing."""
        if value and value not in self._values:
            self._values.add(value)
            for form in _forms(value):
                self._add_form(form, stand_in)

    def also(self, form: str, stand_in: str) -> None:
        """Adds an encoding that the gateway itself has made, so that even its edge characters are replaced."""
        if form and form not in self._extras and sum(map(len, {form, *self._extras})) <= _MOST_EXTRA_CHARACTERS:
            self._extras.add(form)
            self._add_form(form, stand_in)

    def text(self, text: str) -> str:
        scrubbed, _ = self.split(text.encode(errors="surrogateescape"), final=True)
        return scrubbed.decode(errors="replace")

    def stream(self) -> "Stream":
        return Stream(self)

    def split(self, data: bytes, final: bool) -> tuple[bytes, bytes]:
        """Returns the part of `data` that is safe to pass on, scrubbed, and the end that could start a secret."""
        if not self._stand_ins:
            return data, b""
        cut = len(data)
        if not final:
            tail = data[-self._longest :]
            cut -= len(tail) - len(tail.rstrip(self._alphabet))
        finds = [*self._find(data), *self._find_escaped(data)]
        # The longest comes first, for a secret that begins with another.
        finds.sort(key=lambda find: (find.start, -find.end))
        pieces = []
        done = 0
        for find in finds:
            if find.start >= max(cut, done):
                break
            if find.end > done:
                pieces += [data[done : find.start], find.stand_in]
                done = find.end
        cut = max(cut, done)
        return b"".join([*pieces, data[done:cut]]), data[cut:]

    def _add_form(self, form: str, stand_in: str) -> None:
        variants = {form}
        # Undoing escapes would misread a secret that itself holds something like one.
        if any(character in form for character in "%&\\"):
            variants |= {json.dumps(form)[1:-1], quote(form), quote(form, safe=""), html.escape(form)}
        for variant in variants:
            self._stand_ins.setdefault(variant.encode(), stand_in.encode())
        alphabet = {*self._alphabet, *form.encode()}
        widths = {}
        for character in set(form):
            escapes = _escapes(character)
            self._escapes |= escapes
            alphabet.update(b"".join(escapes))
            widths[character] = max(map(len, escapes), default=1) * len(character.encode())
        if " " in form:
            alphabet.update(b"+")
        self._alphabet = bytes(alphabet)
        self._longest = max(self._longest, sum(widths[character] for character in form))

    def _find(self, data: bytes) -> Iterator[_Find]:
        # A query string writes a space as a plus, so the two count as the same.
        folded = data.replace(b"+", b" ")
        for form, stand_in in self._stand_ins.items():
            needle = form.replace(b"+", b" ")
            start = folded.find(needle)
            while start >= 0:
                yield _Find(start, start + len(needle), stand_in)
                start = folded.find(needle, start + len(needle))

    def _find_escaped(self, data: bytes) -> Iterator[_Find]:
        if not self._escapes or not any(mark in data for mark in b"%\\&"):
            return
        plain = _ESCAPE.sub(lambda match: self._unescape(match[0]), data)
        finds = list(self._find(plain)) if plain != data else []
        if not finds:
            return
        # Where each escape ends in the plain text, and how many bytes have been saved by then.
        ends = [0]
        saved = [0]
        for match in _ESCAPE.finditer(data):
            saved.append(saved[-1] + len(match[0]) - len(self._unescape(match[0])))
            ends.append(match.end() - saved[-1])
        for find in finds:
            start = find.start + saved[bisect_right(ends, find.start) - 1]
            end = find.end + saved[bisect_right(ends, find.end) - 1]
            yield _Find(start, end, find.stand_in)

    def _unescape(self, escape: bytes) -> bytes:
        # "%25ab" may also be a percent sign that is followed by two letters.
        return self._escapes.get(escape) or escape.replace(b"%25", b"%")


class Stream:
    """Scrubs a body as it arrives, whatever the borders between its chunks."""

    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        safe, self._held = self._scrubber.split(self._held + chunk, final=False)
        return safe

    def finish(self) -> bytes:
        safe, _ = self._scrubber.split(self._held, final=True)
        return safe


def _forms(secret: str) -> Iterator[str]:
    raw = secret.encode()
    encoded = [raw.hex(), raw.hex().upper()]
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        encoded.append(encode(raw).decode().rstrip("="))
        # Inside longer data, base64 depends on where the secret starts. Its edge characters mix with the neighbours.
        for offset in range(3):
            first = (offset * 8 + 5) // 6
            last = (offset + len(raw)) * 8 // 6
            encoded.append(encode(bytes(offset) + raw).decode()[first:last])
    yield secret
    yield from (form for form in encoded if len(form) >= _SHORTEST_ENCODED)


def _escapes(character: str) -> dict[bytes, bytes]:
    """Returns the ways to escape a character, each with what it stands for. Encoders disagree on which to escape."""
    if character.isascii() and character.isalnum():
        return {}
    point = ord(character)
    ways = {json.dumps(character)[1:-1], f"\\{character}", f"\\u{point:04x}", f"\\u{point:04X}", html.escape(character)}
    ways |= {f"&#{point};", f"&#{point:03};", f"&#x{point:x};", f"&#x{point:X};"}
    escapes = {way.encode(): character.encode() for way in ways}
    for byte in character.encode():
        for way in (f"%{byte:02X}", f"%{byte:02x}", f"%25{byte:02X}"):
            escapes[way.encode()] = bytes([byte])
    return escapes
