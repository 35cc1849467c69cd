"""Which metric a classifier is judged by."""

from collections.abc import Sequence

RARE_RATIO = 4  # a class is rare if the commonest has more than this many times its rows


def has_rare_class(counts: Sequence[int]) -> bool:
    """Whether any class is rare, by the `counts` of their training rows. One that has none does not count."""
    return any(0 < RARE_RATIO * count < max(counts) for count in counts)


def class_headline(counts: Sequence[int]) -> str:
    """The headline metric for classes with these `counts` of training rows.

    With a rare class, always predicting the commonest is accurate. Average precision is about the positive
    class, and says just as little if that is the common one. AUC treats both alike.
    """
    if not has_rare_class(counts):
        return "accuracy"
    if len(counts) > 2:
        return "balanced_accuracy"
    negatives, positives = counts
    return "average_precision" if positives < negatives else "auc"
