"""The encoders' arithmetic, against scikit-learn and against slow, obvious code. All data is synthetic."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge

from flagfall.dataset.encoding import Encoding
from flagfall.dataset.matrix import Matrix
from flagfall.engine.passes import Threads
from flagfall.ingest.packing import batch_blocks
from flagfall.io.batch import Batch
from flagfall.models.encoders import levels, text_regression
from flagfall.models.encoders.folds import FOLDS, Folds
from flagfall.models.encoders.text import fit_text
from flagfall.schema.features import Feature, Schema
from tests.models.encoders.tables import make_reviews

SIZE = 600


def in_blocks(frame, feature, target):
    """The schema, the feature's slot, and the rows as three blocks."""
    schema = Schema([feature], [target])
    encoding = Encoding.of(schema)
    batch = Batch("file", len(frame), {name: pa.array(frame[name].tolist()) for name in frame})
    [whole] = batch_blocks(schema, encoding, batch, np.ones(len(frame), bool), "float64")
    blocks = [
        type(block)(index, block.size, block.values, block.offsets, encoding)
        for index, block in enumerate(whole.split(len(frame) // 3))
    ]
    return schema, slice(0, feature.stored_width), Matrix(blocks, encoding, Threads(1))


def encoded(encoder, matrix, slot, folds):
    return np.hstack([encoder.encode(block, slot, folds) for block in matrix.blocks])


def fitted_levels(folds):
    frame = make_reviews(SIZE)
    target = Feature("amount", "continuous", mean=frame.amount.mean(), std=frame.amount.std())
    feature = Feature("shop", "categorical", hashed=True)
    schema, slot, matrix = in_blocks(frame, feature, target)
    encoder, notes = levels.fit_levels(feature, slot, schema, matrix, folds)
    frame["standard"] = (frame.amount - target.mean) / target.std
    frame["fold"] = np.concatenate([folds.of_rows(block) for block in matrix.blocks])
    return (
        frame,
        encoded(encoder, matrix, slot, folds),
        encoded(encoder.for_new_rows(), matrix, slot, None),
        notes,
    )


@pytest.mark.parametrize("are_periods", [False, True])
def test_levels_match_a_group_by(are_periods, monkeypatch):
    monkeypatch.setattr("flagfall.models.encoders.level_sums.SMOOTHING_RANGE", (3, 3))
    periods = Folds(0, np.arange(1, FOLDS) * SIZE / FOLDS, first_rows=np.arange(3) * SIZE // 3)
    frame, in_training, when_new, _ = fitted_levels(periods if are_periods else Folds(0))
    if are_periods:
        assert frame.fold.tolist() == (np.arange(SIZE) * FOLDS // SIZE).tolist()

    def others(keys):
        group = frame.groupby(keys).standard
        return group.transform("size"), group.transform("sum")

    rows, total = others("shop")
    own_rows, own_total = others(["shop", "fold"])
    assert_allclose(when_new, [np.log1p(rows), total / (rows + 3)], atol=1e-9)
    counts = rows - (own_rows if are_periods else 1)
    assert_allclose(in_training, [np.log1p(counts), (total - own_total) / (rows - own_rows + 3)], atol=1e-9)


def test_a_full_table_of_levels_keeps_common_ones_and_says_so(monkeypatch):
    monkeypatch.setattr(levels, "MAX_SUMS", 50 * FOLDS * 2)
    frame, in_training, when_new, [_, note] = fitted_levels(Folds(0))
    is_kept = when_new[0] > 0
    assert frame.shop[is_kept].nunique() == 50
    assert is_kept.mean() > 50 / frame.shop.nunique()
    assert not in_training[:, ~is_kept].any()
    assert "Only the 50 commonest values" in note


@pytest.mark.parametrize("sample_words", [1 << 21, 3000], ids=["in memory", "in passes"])
@pytest.mark.parametrize("target_name", ["liked", "amount"])
def test_text_scores_match_scikit_learn(target_name, sample_words, monkeypatch):
    monkeypatch.setattr(text_regression, "SAMPLE_WORDS", sample_words)
    monkeypatch.setattr(text_regression, "PENALTIES", (2,))
    monkeypatch.setattr(text_regression, "TOLERANCE", 1e-8)
    frame = make_reviews(SIZE)
    if target_name == "liked":
        truth = (frame.liked == "yes").to_numpy(float)
        target = Feature("liked", "categorical", categories=["no", "yes"], counts=[SIZE // 2] * 2)
        oracle = LogisticRegression(C=1 / (2 * 0.25), fit_intercept=False, tol=1e-8)
    else:
        truth = frame.amount.to_numpy()
        target = Feature("amount", "continuous", mean=0, std=1)
        oracle = Ridge(2, fit_intercept=False, tol=1e-8)
    feature = Feature("review", "text", max_words=16)
    schema, slot, matrix = in_blocks(frame, feature, target)
    folds = Folds(0)
    encoder, _ = fit_text(feature, slot, schema, matrix, folds)

    tf_idf = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2).fit_transform(frame.review)
    row_folds = np.concatenate([folds.of_rows(block) for block in matrix.blocks])
    scores = []
    for fold in range(FOLDS):
        outside = row_folds != fold
        high, low = (1 + (tf_idf[outside & rows] > 0).sum(0).A1 for rows in (truth > 0, truth <= 0))
        variances = np.abs(np.log(high / high.sum() / (low / low.sum()))) + text_regression.MIN_LOG_RATIO
        scaled = tf_idf.multiply(np.sqrt(variances / variances.mean())).tocsr()
        scores.append(scaled @ oracle.fit(scaled[outside], truth[outside]).coef_.ravel())

    lengths, in_training = encoded(encoder, matrix, slot, folds)
    _, when_new = encoded(encoder.for_new_rows(), matrix, slot, None)
    assert_allclose(np.expm1(lengths), frame.review.str.split().str.len())
    assert_allclose(in_training, np.array(scores)[row_folds, np.arange(SIZE)], atol=0.01)
    assert_allclose(when_new, np.mean(scores, 0), atol=0.01)
