"""Turns free text into the words and phrases that search works with."""

import re
import unicodedata
from collections import Counter
from functools import cache, lru_cache
from typing import Any

from tendril_bot.domain import Definition
from tendril_bot.domain.text import well_formed

MAX_QUERY_CHARS = 1_000
MAX_SENTENCES = 6
MAX_STEMMED_CHARS = 64
URL = re.compile(r"\bhttps?://\w|\bwww\.\w", re.IGNORECASE)
STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a about additionally after again all also am an and any are as at be been being but by can could d did do
        does finally for from had has have he hello her here hi him his how i if in into is it its just lastly let like
        ll m me more my need no not now of ok okay on or our please re s she should so some t than thank thanks that the
        their them then there these they this those to too us ve very want was we were what when where which while who
        why will with would yes you your
        です ます すか ませ せん して した しま あり りま いま くだ ださ さい この その には では どこ いつ
        니다 합니 입니 습니 해요 어요 에요 예요 세요 나요 에서 언제 어디""",
    )
)
# Enough of their commonest words to tell apart the languages that share the Latin script.
_COMMON_WORDS = {
    "en": " ".join(word for word in STOP_WORDS if word.isascii() and len(word) > 1) + " i com",
    "fr": "le la les un une des du de est sont et nous vous je on il que qui quel quelle quand où ce qu pour en au à",
    "es": "el la los las un una de del es son y que qué quién cuál cuándo dónde cómo para por con en se nuestro está",
    "pt": "o os as um uma de do da é são e que qual quem quando onde como para por com em na no não nosso está",
    "it": "il lo la gli le un una di del è sono e che chi qual quando dove come per con si non nostro facciamo",
    "de": "der die das den dem ein eine ist sind und wir ich wer was wann wo wie für mit von im am nicht unser",
    "nl": "de het een is zijn en wij we ik wie wat wanneer waar hoe voor met van op niet onze",
}
# Thai, hiragana, katakana and Chinese characters are written without spaces, and a Korean word carries its particle.
_UNSPACED = re.compile("([\u0e01-\u0e4e]+|[\u3041-\u309f]+|[\u30a1-\u30fa\u30fc]+|[\u3400-\u9fff]+|[가-힣]+)")
# The vowel signs of Indic scripts and of Thai are not letters to `\w`.
_WORD = re.compile(r"(?:[^\W_]|[\u0900-\u0963\u0980-\u0df3\u0e01-\u0e4e])+")
_SHORT_KOREAN_NOUN = re.compile("[가-힣][은는이가을를에]")


def bounded(text: str) -> str:
    """Keeps both ends of a long text, since a question comes before or after what was pasted."""
    if len(text) > MAX_QUERY_CHARS:
        half = MAX_QUERY_CHARS // 2
        text = f"{text[: half - 1]}\n{text[-half:]}"
    return well_formed(text).replace("\0", " ").strip()


def words(text: str) -> list[str]:
    found = _WORD.findall(_UNSPACED.sub(r" \1 ", unicodedata.normalize("NFKC", text).lower()))
    return [piece for word in found for piece in _pieces(word) if piece not in STOP_WORDS]


def _pieces(word: str) -> list[str]:
    """Where spaces do not mark the words, each pair of characters stands in for one."""
    if not _UNSPACED.fullmatch(word):
        return [word]
    if _SHORT_KOREAN_NOUN.fullmatch(word):
        return [word, word[0]]
    if len(word) == 1:
        is_particle = "\u3041" <= word <= "\u309f"
        return [] if is_particle else [word]
    return [word[start : start + 2] for start in range(len(word) - 1)]


@lru_cache(maxsize=10_000)
def stems(text: str) -> frozenset[str]:
    return frozenset(map(stem, words(text)))


@lru_cache(maxsize=10_000)
def language(text: str) -> str:
    """Gives a rough guess: the script, or for the Latin one a language. In doubt it is English."""
    text = unicodedata.normalize("NFKC", text)
    scripts = Counter(unicodedata.name(letter, "").partition(" ")[0] for letter in text if letter.isalpha())
    latin = scripts.pop("LATIN", 0)
    # Text in any script borrows Latin names, and those take more letters.
    if scripts.total() * 3 > latin:
        script = scripts.most_common(1)[0][0]
        return "CJK" if "KANA" in script or script == "HIRAGANA" else script
    found = _WORD.findall(text.lower())
    counts = {name: len(set(common.split()).intersection(found)) for name, common in _COMMON_WORDS.items()}
    if not any(counts.values()) and any(word.islower() and not word.isascii() for word in text.split()):
        return "LATIN"
    return max(counts, key=counts.__getitem__)


def common_stems(language: str) -> frozenset[str]:
    return stems(_COMMON_WORDS.get(language, ""))


@lru_cache(maxsize=100_000)
def stem(word: str) -> str:
    """Gives the form under which a word is indexed: without accents or an English ending."""
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", word))
    # The stemmer's work grows faster than a word's length, and no real word is this long.
    return bare if len(bare) > MAX_STEMMED_CHARS else str(_stemmer().stemWord(bare))


@cache
def _stemmer() -> Any:
    import snowballstemmer

    return snowballstemmer.stemmer("porter")


def parts(query: str) -> list[str]:
    """The query, then each of its sentences, since each may call for another tool."""
    sentences = [part for part in re.split(r"(?<=[.?!])\s+|\n+", query) if len(words(part)) > 1]
    if len(sentences) > MAX_SENTENCES:
        sentences = sentences[: MAX_SENTENCES // 2] + sentences[-(MAX_SENTENCES // 2) :]
    return list(dict.fromkeys([query, *sentences]))


def summary(definition: Definition) -> str:
    """Returns a tool's name as words, whether it is written in_this_way or server.inThisWay, and what it does."""
    name = re.sub(r"[_.]|(?<=[a-z])(?=[A-Z])", " ", definition.name)
    return bounded(f"{name}: {definition.capability}")


def phrases(definition: Definition) -> list[str]:
    return [summary(definition), *map(bounded, definition.triggers)]
