"""Identifiers that repeat, like a customer's. A random split puts one customer's rows on both sides of it."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice

import numpy as np

from flagfall.engine.passes import Engine
from flagfall.inputs.partitions import Partition
from flagfall.inputs.source import Input
from flagfall.io.names import ID_NAME
from flagfall.schema.features import IDENTIFIER, Feature
from flagfall.schema.profile import ColumnProfile

PERSON_NAME = re.compile(
    r"(?i)(customer|client|user|patient|subject|participant|person|member|account)[_ .-]?(name|no|number|key)?"
)
# New rows are expected to have the known places and kinds, so sharing those with the training rows is no leak.
CODE_WORDS = re.compile(
    r"location|zone|area|region|district|city|county|country|state|origin|destination|station|store|shop|branch"
    r"|vendor|category|type|class|status|code"
)
WORDS = re.compile(r"[A-Z]?[a-z]+")
MIN_VALUES = 10  # with fewer, it is a category whatever its name
MIN_REPEATED_SHARE = 1e-3
MAX_CARRIED = 3
FIRST_BATCH_SECONDS = 0.01


def is_named_as_identifier(name: str) -> bool:
    """Whether `name` is like `customer_id` or `patient`, and not like `store_id` or `PULocationID`."""
    if PERSON_NAME.fullmatch(name):
        return True
    words = WORDS.findall(name) or re.findall("[A-Z]+", name)
    has_code_word = any(CODE_WORDS.fullmatch(word.lower().removesuffix("id")) for word in words)
    return bool(ID_NAME.fullmatch(name)) and not has_code_word


def identifiers_to_carry(
    source: Input,
    names: Sequence[str],
    features: Sequence[Feature],
    profiles: Mapping[str, ColumnProfile],
    engine: Engine,
) -> list[Feature]:
    """Choose the identifiers whose hashes are stored only to compare the test rows with the training rows.

    Args:
        source: The input.
        names: The columns that may be read.
        features: The model's. One that is a category is stored anyway.
        profiles: Of the columns that have one.
        engine: Reads the first rows of a column whose profile cannot tell whether it repeats.

    Returns:
        A hashed feature for each of the first few that repeat.
    """
    categories = {source.find(feature.name) for feature in features if feature.kind == "categorical"}
    ignored = {feature.name for feature in features if feature.reason == IDENTIFIER}
    candidates = [
        name for name in names if name not in categories and (name in ignored or is_named_as_identifier(name))
    ]
    repeats = {
        name: _repeats(profiles[name].distinct, profiles[name].present)
        for name in candidates
        if name in profiles and profiles[name].countable
    }
    unknown = [
        name for name in candidates if name not in repeats and source.holds(name) in ("numbers", "text")
    ]
    if unknown:
        first = source.partitions(unknown)[:1]
        for found in engine.gather(
            "profile", partial(_first_batch_repeats, unknown), first, FIRST_BATCH_SECONDS
        ):
            repeats |= found
    repeated = [name for name in candidates if repeats.get(name)]
    return [Feature(name, "categorical", hashed=True) for name in repeated[:MAX_CARRIED]]


def _repeats(distinct: int, present: int) -> bool:
    return distinct >= MIN_VALUES and present - distinct > MIN_REPEATED_SHARE * present


def _first_batch_repeats(names: list[str], partition: Partition) -> dict[str, bool]:
    repeats = {}
    for batch in islice(partition.batches(), 1):
        for name in names:
            indices, _ = batch.levels(name)
            present = indices[batch.present(name)]
            distinct = len(np.unique(present))
            # A sorted input may begin with many rows of a few values.
            repeats[name] = _repeats(max(distinct, MIN_VALUES), len(present))
    return repeats
