"""PCA of 2 million synthetic rows of 200 float32, whole process. Quality is the share of variance in 10 components."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.inputs import made
from benchmarks.measure import fresh_run, peer

ROWS = 2_000_000
COLUMNS = 200
LATENT_FACTORS = 20
ROW_GROUP = 125_000
COMPONENTS = 10


def write_table(folder):
    """Noisy mixtures of a few factors, in columns of different scales, with Arrow's default encoding."""
    rng = np.random.default_rng(1)
    mixing = rng.standard_normal((COLUMNS, LATENT_FACTORS), np.float32)
    scales = rng.uniform(0.5, 5, (COLUMNS, 1)).astype(np.float32)
    schema = pa.schema([(f"x{column}", pa.float32()) for column in range(COLUMNS)])
    with pq.ParquetWriter(folder / "table.parquet", schema) as writer:
        for _ in range(ROWS // ROW_GROUP):
            factors = rng.standard_normal((LATENT_FACTORS, ROW_GROUP), np.float32)
            noise = rng.standard_normal((COLUMNS, ROW_GROUP), np.float32)
            writer.write_table(pa.table(list(scales * (mixing @ factors + noise + 1)), schema=schema))


def race(board, case, scale, scalers):
    table = made("pca", write_table) / "table.parquet"
    settings = [f"--set=model.components={COMPONENTS}", f"--set=data.scale={scale}"]
    runs = [fresh_run("fit", table, "--model=pca", *settings) for _ in board.seeds]
    ours = board.row(case, "Flagfall", runs, sum(runs[0].answer["model"]["explained_variance_ratio"]))
    board.at_most(f"{case}: peak MB", ours.megabytes, 1000)
    for tool, scaler in scalers.items():
        peer_runs = [peer("polars_pca", table, COMPONENTS, scaler) for _ in board.seeds]
        theirs = board.row(case, tool, peer_runs, peer_runs[0].answer)
        board.at_least(f"{case}: speed-up on {tool}", theirs.seconds / ours.seconds, 2)
        board.at_most(f"{case}: gap in quality to {tool}", abs(ours.answer - theirs.answer), 1e-4)


def scaled(board):
    scalers = {"Polars + StandardScaler + PCA": "sklearn", "Polars, which also scales, + PCA": "polars"}
    race(board, "PCA, scaled", "standard", scalers)


def unscaled(board):
    race(board, "PCA, unscaled", "none", {"Polars + PCA": None})


CASES = [scaled, unscaled]
