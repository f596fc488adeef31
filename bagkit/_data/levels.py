"""The levels of a categorical column, and checks that they make sense."""

import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Self, get_args

import numpy as np

from bagkit._data.values import Coded, Key, ValueKind, tidy
from bagkit._typing import Array, Floats

#: A batch is judged for unseen levels only if this many of its rows should have known ones.
FEWEST_TO_JUDGE = 20

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(z|utc|gmt|[+-]\d\d(:?\d\d)?)?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?|(19|20)\d\d[-/][01]\d"
    rf"|(\d\d?[- ])?{_MONTH}[- ](\d\d?,? )?\d\d(\d\d)?"
)
_DATE = re.compile(rf"([a-z]{{3,9}},? )?({_DAY})(,?[t ]{_CLOCK})?|{_CLOCK}", re.IGNORECASE)
_NUMBER = re.compile(
    r"[-+(]?[$€£¥]? ?-?(\d+([,.' \xa0]\d{3})*([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)? ?[%$€£¥)]?"
)
_LONGEST_NUMBER_OR_DATE = 48
_N_SAMPLED = 200


@dataclass(frozen=True)
class Levels:
    """The values that a categorical column held in training. A level's code is its place."""

    values: tuple[Key, ...]  # numbers in order, then texts in order
    kinds: frozenset[ValueKind]
    unseen_rate: float  # the share of new rows expected to hold none of them

    @classmethod
    def of(cls, keys: Iterable[Key | None], kinds: frozenset[ValueKind], rate: float) -> Self:
        distinct = dict.fromkeys(keys)
        distinct.pop(None, None)
        if kinds == {"text"}:
            return cls(tuple(sorted(distinct)), kinds, rate)  # type: ignore[arg-type]
        numbers = sorted(tidy(key) for key in distinct if not isinstance(key, str))
        texts = sorted(key for key in distinct if isinstance(key, str))
        return cls((*numbers, *texts), kinds, rate)

    @classmethod
    def learn(cls, column: Coded) -> Self:
        counts = _count_rows(column)
        # Good and Turing's estimate: new values are as common as those seen just once.
        rate = np.count_nonzero(counts == 1) / counts.sum()
        return cls.of(column.keys, column.kinds, float(rate))

    def is_sound(self) -> bool:
        """Return whether these are levels that `learn` could have made."""
        return (
            len(self.values) > 0
            and set(map(type, self.values)) <= {str, int, float}
            and bool(self.kinds)
            and self.kinds <= set(get_args(ValueKind))
            and 0 <= self.unseen_rate <= 1
            and self.values == self.of(self.values, self.kinds, 0).values
        )

    @cached_property
    def code_of(self) -> dict[Key | None, int]:
        return dict(zip(self.values, range(len(self.values)), strict=True))

    def encode(self, column: Coded, label: str | None = None) -> Array:
        """Return each row's code, or NaN. Given a label, warn if too many values are unseen."""
        found = map(self.code_of.get, [*column.keys, None], repeat(np.nan))
        codes = np.fromiter(found, np.float64, len(column.keys) + 1)
        if label is not None and len(column.codes) >= FEWEST_TO_JUDGE:
            self._check_unseen(column, codes[:-1], label)
        return codes.astype("f4" if len(self.values) <= 2**24 else "f8").take(column.codes)

    def _check_unseen(self, column: Coded, codes: Floats, label: str) -> None:
        is_unseen = np.isnan(codes)
        if not is_unseen.any():
            return
        counts = _count_rows(column)
        unseen = counts * is_unseen
        n_present, n_unseen = counts.sum(), unseen.sum()
        expected_known = n_present * (1 - self.unseen_rate)
        shortfall = expected_known - (n_present - n_unseen)
        chance = 5 * np.sqrt(expected_known * self.unseen_rate)  # five binomial deviations
        if expected_known >= FEWEST_TO_JUDGE and shortfall > max(expected_known / 2, chance):
            warnings.warn(
                f"In {label}, {n_unseen / n_present:.0%} of the values were not seen in fit and "
                f"count as missing, such as {column.keys[unseen.argmax()]!r:.60}; fit saw values "
                f"such as {self.values[0]!r:.60}. Check their spelling, or refit on newer data.",
                UserWarning,
                stacklevel=2,
            )


def _count_rows(column: Coded) -> Array:
    """Return how many rows hold each key, and 0 for the keys that stand for missing."""
    counts = np.bincount(column.codes.astype(np.intp) + 1, minlength=len(column.keys) + 1)[1:]
    if None in column.keys:
        counts[[key is None for key in column.keys]] = 0
    return counts


def check_really_text(levels: Levels, n_rows: int, label: str) -> None:
    """Object to a column of many levels that nearly all read as numbers, or as dates."""
    values = levels.values
    if len(values) < min(20, max(8, n_rows // 2)):  # a few levels lose nothing as categories
        return
    sample = values[:: max(1, len(values) // _N_SAMPLED)]
    allowance = max(2, len(sample) // 10)  # for markers such as "?" and "n/a"
    numbers: list[str] = []
    dates: list[str] = []
    others: list[str] = []
    for value in reversed(sample):  # words sort last, so real text is told soonest from the end
        text = str(value).strip()
        if len(text) > _LONGEST_NUMBER_OR_DATE:
            others.append(text)
        elif _DATE.fullmatch(text) or ("date" in levels.kinds and not isinstance(value, str)):
            dates.append(text)
        else:
            (numbers if _NUMBER.fullmatch(text) else others).append(text)
        if len(others) > allowance:
            return

    are_whole = not dates and all(text.isdigit() for text in numbers)
    if are_whole and any(len(text) > 1 and text[0] == "0" for text in numbers):
        return  # padded with zeros, as postcodes are: text on purpose
    what, tool = (
        ("dates", "to_datetime") if len(dates) > len(numbers) else ("numbers", "to_numeric")
    )
    alike = max(numbers, dates, key=len)
    stray = next((v for v in reversed(values) if _is_stray(v)), None)
    message = (
        f"In {label}, {len(values):,} distinct values look like {what} kept as text, such as "
        f"{alike[len(alike) // 2]!r}{'' if stray is None else f' beside {stray!r:.60}'}. As "
        f"categories they lose their order. Either convert the column (pandas.{tool}, or "
        "read_csv's na_values, decimal and parse_dates), or name it in categorical_features if "
        "they really are categories."
    )
    if not are_whole:
        raise ValueError(message)
    warnings.warn(message, UserWarning, stacklevel=2)  # digits alone may well be identifiers


def _is_stray(value: Key) -> bool:
    """Tell whether a value is of the sort that makes a reader give up and keep a column as text."""
    if not isinstance(value, str):
        return False
    if value.isdigit():
        return not value.isascii()
    text = value.strip()
    return len(text) > _LONGEST_NUMBER_OR_DATE or not (
        _NUMBER.fullmatch(text) or _DATE.fullmatch(text)
    )
