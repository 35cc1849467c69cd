"""The encoder of free text: its length, and the scores of a linear model of its TF-IDF."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from flagfall.dataset.matrix import Block, Matrix
from flagfall.errors import counted
from flagfall.kernels.arrays import Array, Doubles, Floats
from flagfall.models.encoders.folds import FOLDS, Folds
from flagfall.models.encoders.levels import output_suffixes
from flagfall.models.encoders.text_regression import MAX_CLASSES_SCORED, TextRegression, fold_scores
from flagfall.models.encoders.vocabulary import NANOSECONDS_PER_WORD, TermCounts, Vocabulary
from flagfall.schema.features import Feature, Schema

MAX_TERMS = 1 << 18
MAX_WEIGHTS = 1 << 22  # over all terms, folds and outputs. The solver holds about 16 arrays of them.


@dataclass(frozen=True)
class TextEncoder:
    """Gives the logarithm of one more than the number of words, and a score for each output.

    Attributes:
        vocabulary: The model's terms.
        weights: A (term, fold, output) array. It has no outputs if the words told nothing about the target.
    """

    vocabulary: Vocabulary
    weights: Floats

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        """The encoder that gave these `arrays`."""
        return cls(Vocabulary(arrays["keys"], arrays["idf"]), arrays["weights"])

    @classmethod
    def of_length_only(cls) -> Self:
        """An encoder that gives no scores."""
        return cls(
            Vocabulary(np.empty(0, np.int64), np.empty(0, np.float32)), np.empty((0, 1, 0), np.float32)
        )

    def arrays(self) -> dict[str, Array]:
        """See `Encoder.arrays`."""
        return self.vocabulary._asdict() | {"weights": self.weights}

    def column_suffixes(self, schema: Schema) -> list[str]:
        """See `Encoder.column_suffixes`."""
        outputs = output_suffixes(schema, MAX_CLASSES_SCORED) if self.weights.size else []
        return ["words", *(f"score{suffix}" for suffix in outputs)]

    def for_new_rows(self) -> Self:
        """The mean of the folds' models, whose scores have the same scale as those that the training rows got."""
        return replace(self, weights=self.weights.mean(1, keepdims=True))

    def nanoseconds_per_row(self, slot: slice) -> float:
        """See `Encoder.nanoseconds_per_row`."""
        typical_words = (slot.stop - slot.start) / 2 if self.weights.size else 0.1
        return NANOSECONDS_PER_WORD * typical_words

    def encode(self, block: Block, slot: slice, folds: Folds | None) -> Doubles:
        """See `Encoder.encode`."""
        lengths = np.log1p(np.nan_to_num(block.stored(slot.start)))
        if not self.weights.size:
            return lengths[None]
        scores = fold_scores(self.vocabulary.tf_idf(block, slot), self.weights)
        own_scores = scores[np.arange(block.size), folds.of_rows(block) if folds else 0]
        return np.vstack([lengths, own_scores.T])


def fit_text(
    feature: Feature, slot: slice, schema: Schema, matrix: Matrix, folds: Folds
) -> tuple[TextEncoder, list[str]]:
    """Count a text column's terms, and fit a model for each fold to the other folds' rows.

    Args:
        feature: The column.
        slot: Its stored columns.
        schema: Has the targets' statistics.
        matrix: The training rows.
        folds: Their folds.

    Returns:
        The encoder, and the notes that say what it does.
    """
    name = feature.name
    counts = TermCounts.of(matrix, slot, name)
    outputs = len(output_suffixes(schema, MAX_CLASSES_SCORED))
    vocabulary = Vocabulary.of(counts, matrix.size, min(MAX_TERMS, MAX_WEIGHTS // (FOLDS * outputs)))
    weights = None
    if len(vocabulary.keys):
        weights = TextRegression.of(vocabulary, slot, schema, folds).fit(matrix, counts.words, name)

    if weights is None:
        encoder = TextEncoder.of_length_only()
        notes = [f"{name} is text whose words told held-out rows nothing, so only its length is used."]
    else:
        encoder = TextEncoder(vocabulary, weights)
        notes = [
            f"{name} is text. It is encoded by its length, and by the score of a linear model of "
            f"{len(vocabulary.keys):,} words and word pairs that was fitted to other training rows."
        ]
        if len(schema.classes) > MAX_CLASSES_SCORED:
            notes.append(f"Only the {MAX_CLASSES_SCORED} commonest classes have a score from {name}.")
    if counts.cut_rows:
        notes.append(
            f"In {counted(counts.cut_rows, 'training row')}, {name} is cut to its first {feature.max_words:,} words."
        )
    return encoder, notes
