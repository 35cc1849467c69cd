"""Free text and codes with many values, whole process, on synthetic rows. Quality is the test rows' log loss."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.inputs import made
from benchmarks.measure import fresh_run

ROW_GROUP = 100_000
REVIEWS = 1_000_000
WORDS_PER_REVIEW = 30
VOCABULARY = 50_000
VISITS = 10_000_000
CUSTOMERS = 500_000


def write_groups(path, rows, draw):
    """`draw` gives a row group's columns, and the logit of each row's target."""
    rng = np.random.default_rng(1)

    def group():
        columns, logits = draw(rng)
        return pa.table(columns | {"target": rng.logistic(size=ROW_GROUP) < logits})

    first = group()
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for _ in range(rows // ROW_GROUP - 1):
            writer.write_table(group())


def write_reviews(folder):
    """Words follow Zipf's law, and one in five has an effect."""
    rng = np.random.default_rng(0)
    spellings = pa.array([f"w{word}" for word in range(VOCABULARY)])
    effects = rng.normal(size=VOCABULARY) * (rng.random(VOCABULARY) < 0.2)

    def draw(rng):
        words = (VOCABULARY ** rng.random((ROW_GROUP, WORDS_PER_REVIEW))).astype(int)
        offsets = np.arange(ROW_GROUP + 1, dtype=np.int32) * WORDS_PER_REVIEW
        reviews = pc.binary_join(pa.ListArray.from_arrays(offsets, spellings.take(words.ravel())), " ")
        return {"review": reviews}, effects[words].sum(1)

    write_groups(folder / "table.parquet", REVIEWS, draw)


def write_visits(folder):
    """Each customer has an effect."""
    effects = np.random.default_rng(0).normal(0, 2, CUSTOMERS)

    def draw(rng):
        customers = rng.integers(CUSTOMERS, size=ROW_GROUP)
        return {"customer_id": customers}, effects[customers]

    write_groups(folder / "table.parquet", VISITS, draw)


def measure(board, case, table, max_log_loss):
    runs = [fresh_run("fit", table, "--target=target", "--model=logistic") for _ in board.seeds]
    ours = board.row(case, "Flagfall", runs, runs[0].answer["metrics"]["test"]["log_loss"])
    board.at_most(f"{case}: peak MB", ours.megabytes, 1000)
    board.at_most(f"{case}: log loss", ours.answer, max_log_loss)


def text(board):
    measure(board, "A million reviews", made("reviews", write_reviews) / "table.parquet", 0.51)


def codes(board):
    measure(board, "500,000 customers", made("visits", write_visits) / "table.parquet", 0.51)


CASES = [text, codes]
