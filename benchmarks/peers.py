"""The same jobs as users write them today. Each runs as its own process, and imports only what it needs."""

import json
import os
import sys
import time
from itertools import chain, islice, pairwise, repeat
from pathlib import Path
from pkgutil import resolve_name

FEATURES = ["pickup_longitude", "pickup_latitude", "fare_amount", "trip_distance"]


def is_plausible(column):
    longitude, latitude, fare, distance = map(column, FEATURES)
    in_box = (longitude > -74.1) & (longitude < -73.7) & (latitude > 40.6) & (latitude < 40.9)
    return in_box & (fare >= 0) & (fare < 1000) & (distance >= 0) & (distance < 200)


def polars_trips(pattern, columns=FEATURES):
    import polars as pl

    scan = pl.scan_csv if pattern.endswith(".csv") else pl.scan_parquet
    return scan(pattern).filter(is_plausible(pl.col)).select(columns).drop_nulls().collect()


def polars_kmeans(pattern, seed, library):
    from importlib import import_module

    import polars as pl

    trips = polars_trips(pattern)
    mean, std = trips.mean().to_numpy(), trips.std().to_numpy()
    scaled = trips.select(((pl.all() - pl.all().mean()) / pl.all().std()).cast(pl.Float32)).to_numpy(
        order="c"
    )
    del trips
    model = import_module(f"{library}.cluster").KMeans(6, random_state=seed).fit(scaled)
    return (model.cluster_centers_ * std + mean).tolist()


def dask_ml_kmeans(pattern, seed):
    import dask.dataframe as dd
    from dask_ml.cluster import KMeans
    from dask_ml.preprocessing import StandardScaler

    trips = (
        dd.read_csv(pattern, usecols=FEATURES, dtype=float)
        if pattern.endswith(".csv")
        else dd.read_parquet(pattern, columns=FEATURES)
    )
    values = trips[is_plausible(trips.__getitem__)][FEATURES].persist().to_dask_array(lengths=True)
    scaler = StandardScaler().fit(values)
    model = KMeans(6, random_state=seed).fit(scaler.transform(values).persist())
    return (model.cluster_centers_ * scaler.scale_ + scaler.mean_).tolist()


def spark_kmeans(pattern, seed):
    import numpy as np
    from pyspark.ml.clustering import KMeans
    from pyspark.ml.feature import StandardScaler, VectorAssembler
    from pyspark.sql import SparkSession, functions

    settings = {"spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false", "spark.driver.memory": "8g"}
    spark = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
    trips = spark.read.parquet(pattern).filter(is_plausible(functions.col))
    vectors = VectorAssembler(inputCols=FEATURES, outputCol="raw").transform(trips).select("raw").cache()
    scaler = StandardScaler(inputCol="raw", outputCol="features", withMean=True).fit(vectors)
    centers = KMeans(k=6, seed=seed).fit(scaler.transform(vectors)).clusterCenters()
    return (np.array(centers) * scaler.std.toArray() + scaler.mean.toArray()).tolist()


def dask_describe(pattern):
    import dask.dataframe as dd

    return dd.read_parquet(pattern).describe().compute()["fare_amount"]["mean"]


def polars_matrix(pattern, features, target):
    """Float32, without which the year does not fit in 24 GB."""
    import polars as pl

    trips = (
        pl.scan_parquet(pattern)
        .filter(is_plausible(pl.col))
        .select(pl.col(*features, target).cast(pl.Float32))
    )
    trips = trips.drop_nulls().collect(engine="streaming")
    return trips.select(features).to_numpy(), trips[target].to_numpy()


def polars_linear(pattern, features, target, name):
    """Returns the intercept and coefficients, in the columns' own units."""
    import numpy as np
    from sklearn import linear_model

    rows, values = polars_matrix(pattern, features, target)
    mean, std = rows.mean(0, dtype=float), np.array([column.std(dtype=float) for column in rows.T])
    rows = rows - mean.astype("f4")
    rows /= std.astype("f4")
    options = {"LinearRegression": {"copy_X": False}, "LassoCV": {"cv": 10}, "LogisticRegression": {}}[name]
    model = getattr(linear_model, name)(**options).fit(rows, values)
    slopes = model.coef_.ravel() / std
    return [float(np.ravel(model.intercept_)[0] - slopes @ mean.astype("f4")), *slopes]


def dask_ml_logistic(pattern, features, target):
    import dask.dataframe as dd
    from dask_ml.linear_model import LogisticRegression
    from dask_ml.preprocessing import StandardScaler

    trips = dd.read_parquet(pattern, columns=list({*FEATURES, *features, target}))
    values = (
        trips[is_plausible(trips.__getitem__)][[*features, target]]
        .astype(float)
        .persist()
        .to_dask_array(lengths=True)
    )
    scaler = StandardScaler().fit(values[:, :-1])
    model = LogisticRegression(solver="lbfgs").fit(
        scaler.transform(values[:, :-1]).persist(), values[:, -1] - 1
    )
    slopes = model.coef_ / scaler.scale_
    return [model.intercept_ - slopes @ scaler.mean_, *slopes]


def polars_xgboost(pattern, features, target, rounds):
    """Returns the error on a random fifth."""
    import numpy as np
    import xgboost

    rows, values = polars_matrix(pattern, features, target)
    test = np.random.default_rng(0).random(len(rows)) < 0.2
    booster = xgboost.train(
        {"learning_rate": 0.15, "min_child_weight": 20},
        xgboost.QuantileDMatrix(rows[~test], values[~test]),
        rounds,
    )
    return float(np.sqrt(np.mean((booster.inplace_predict(rows[test]) - values[test]) ** 2, dtype=float)))


def stock_torch(arrays, layers, batch_size, ranks, most_steps):
    """Rows a second with a DataLoader, and with DDP if there are several ranks."""
    import tempfile

    import torch.multiprocessing

    with tempfile.TemporaryDirectory() as folder:
        arguments = (arrays, layers, batch_size, ranks, most_steps, folder)
        torch.multiprocessing.spawn(_stock_rank, arguments, ranks) if ranks > 1 else _stock_rank(
            0, *arguments
        )
        return float(Path(folder, "rate").read_text())


def _stock_rank(rank, arrays, layers, batch_size, ranks, most_steps, folder):
    import numpy as np
    import torch
    from torch import nn
    from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

    data = TensorDataset(*(torch.from_numpy(np.load(f"{arrays}/{name}.npy")) for name in "xy"))
    network = nn.Sequential(
        *[each for a, b in pairwise(layers) for each in (nn.Linear(a, b), nn.ReLU())][:-1]
    )
    if ranks > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.set_num_threads(max(1, os.cpu_count() // ranks))
        torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks)
        network = nn.parallel.DistributedDataParallel(network)
    loader = DataLoader(data, batch_size // ranks, sampler=DistributedSampler(data, ranks, rank))
    optimizer = torch.optim.Adam(network.parameters())
    loss = nn.MSELoss() if layers[-1] == 1 else nn.CrossEntropyLoss()
    batches = chain.from_iterable(repeat(loader))
    next(batches)  # shuffles, which is not counted against it
    start, seen = time.perf_counter(), 0
    for rows, targets in islice(batches, most_steps):
        optimizer.zero_grad()
        loss(network(rows), targets).backward()
        optimizer.step()
        seen += ranks * len(rows)
    if rank == 0:
        Path(folder, "rate").write_text(str(seen / (time.perf_counter() - start)))


def stock_cnn(folder, seed, epochs, stop_at=None):
    """The layers of `mnist-cnn` in an ordinary loop. Returns the epochs run and the test accuracy.

    With `stop_at` it tests after every epoch, and stops at that accuracy.
    """
    import gzip

    import numpy as np
    import torch
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset

    def read(name, offset):
        content = gzip.decompress(Path(folder, f"{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=offset))

    def dataset(part):
        images = read(f"{part}-images-idx3", 16).view(-1, 1, 28, 28) / 255
        return TensorDataset(images, read(f"{part}-labels-idx1", 8).long())

    def accuracy():
        network.eval()
        with torch.no_grad():
            # Not by a DataLoader, which draws a random number: testing would then change the training.
            parts = zip(*(each.split(1000) for each in test.tensors), strict=True)
            right = sum(int((network(x).argmax(1) == y).sum()) for x, y in parts)
        network.train()
        return right / len(test)

    torch.manual_seed(seed)
    network = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Dropout(0.2)),
        nn.Linear(128, 10),
    )
    loader = DataLoader(dataset("train"), 128, shuffle=True)
    test = dataset("t10k")
    optimizer = torch.optim.Adam(network.parameters())
    for epoch in range(1, epochs + 1):
        for images, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images), labels).backward()
            optimizer.step()
        if stop_at and (reached := accuracy()) >= stop_at:
            return epoch, reached
    return epochs, accuracy()


def general(path, kind, features, target, test_rows):
    """Polars and the usual library for the kind. Returns the inertia a row, or the error on the test rows."""
    import numpy as np
    import polars as pl

    frame = (
        polars_trips(path)
        if features == FEATURES
        else pl.read_parquet(path, columns=[*features, *[target] * bool(target)])
    )
    numbers = frame.select(name for name in features if name != "level")
    rows = numbers.select((pl.all() - pl.all().mean()) / pl.all().std()).to_numpy(order="c")
    if not target:
        model = _clusterer(kind).fit(rows.astype("f4"))
        labels = model.labels_
        if kind == "kmedoids":
            return float(np.square(rows - rows[model.medoid_indices_][labels]).sum(1).mean())
        return float(
            sum(
                rows[labels == each].var(0).sum() * np.mean(labels == each)
                for each in range(int(labels.max()) + 1)
            )
        )
    options = {}
    if "level" in features:
        from scipy import sparse

        codes = frame["level"].cast(int).to_numpy()
        options = {"enable_categorical": True, "feature_types": ["q"] * rows.shape[1] + ["c"]}
        one_hot = sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
        rows = (
            np.column_stack([rows, codes])
            if kind == "xgboost"
            else sparse.hstack([sparse.csr_array(rows), one_hot], "csr")
        )
    values, test = frame[target].to_numpy(), np.load(test_rows)
    train = np.flatnonzero(~test)[: 10_000 if kind == "svm" else None]
    mean, std = (0, 1) if kind == "logistic" else (values.mean(), values.std())
    model = _learner(kind, len(train), options).fit(rows[train], (values[train] - mean) / std)
    if kind == "logistic":
        return float(
            -np.log(model.predict_proba(rows[test])[np.arange(test.sum()), values[test].astype(int)]).mean()
        )
    return float(np.sqrt(np.mean((model.predict(rows[test]) * std + mean - values[test]) ** 2)))


def _clusterer(kind):
    if kind == "kmedoids":
        return resolve_name("kmedoids:KMedoids")(6, metric="euclidean", random_state=0)
    name, options = {
        "kmeans": ("KMeans", {"n_clusters": 6, "random_state": 0}),
        "hierarchical": ("AgglomerativeClustering", {"n_clusters": 6}),
        "dbscan": ("DBSCAN", {}),
    }[kind]
    return resolve_name(f"sklearn.cluster:{name}")(**options)


def _learner(kind, rows, categories):
    if kind == "tune":
        return resolve_name("sklearn.model_selection:GridSearchCV")(
            _learner("tree", rows, {}), {"max_depth": [2, 4, 8, 12]}, n_jobs=-1
        )
    leaves = {"max_leaf_nodes": 4096 if rows > 20_000 else None}
    name, options = {
        "linear": ("sklearn.linear_model:LinearRegression", {}),
        "ridge": ("sklearn.linear_model:Ridge" if categories else "sklearn.linear_model:RidgeCV", {}),
        "lasso": ("sklearn.linear_model:LassoCV", {"cv": 10}),
        "elasticnet": ("sklearn.linear_model:ElasticNetCV", {"cv": 10}),
        "logistic": ("sklearn.linear_model:LogisticRegression", {}),
        "tree": ("sklearn.tree:DecisionTreeRegressor", leaves),
        "forest": ("sklearn.ensemble:RandomForestRegressor", leaves | {"n_jobs": -1}),
        "knn": ("sklearn.neighbors:KNeighborsRegressor", {"n_jobs": -1}),
        "svm": ("sklearn.svm:SVR", {}),
        "xgboost": ("xgboost:XGBRegressor", {"n_estimators": 30, "learning_rate": 0.1, **categories}),
        "network": (
            "sklearn.neural_network:MLPRegressor",
            {
                "hidden_layer_sizes": [64],
                "max_iter": 2 if rows > 1e6 else 50,
                "batch_size": 1024 if rows > 1e6 else 64,
                "random_state": 0,
            },
        ),
    }[kind]
    return resolve_name(name)(**options)


def polars_pca(path, components, scaler):
    """`scaler` is "polars", "sklearn" or None. Polars scales about twice as fast as StandardScaler."""
    import polars as pl
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import StandardScaler

    table = pl.read_parquet(path)
    if scaler == "polars":
        table = table.select((pl.all() - pl.all().mean()) / pl.all().std())
    rows = table.to_numpy()
    if scaler == "sklearn":
        rows = StandardScaler(copy=False).fit_transform(rows)
    pca = PCA(components, svd_solver="covariance_eigh", copy=False).fit(rows)
    return float(pca.explained_variance_ratio_.sum())


def command(name, path, features, out):
    """What Polars alone would do, given a linear model's coefficients, or two files of labels to compare."""
    import polars as pl

    table, prediction = pl.scan_parquet(path), pl.sum_horizontal(pl.col(features) * 0.5).alias("prediction")
    if name == "describe":
        table.describe()
    elif name == "compare":
        labels = [pl.scan_parquet(each).select(pl.col("prediction").alias(each)) for each in features]
        pl.concat(labels, how="horizontal").group_by(features).len().collect()
    elif name == "evaluate":
        table.select(((prediction - pl.col("y")) ** 2).mean()).collect()
    else:
        (table if name == "prepare" else table.with_row_index().select("index", prediction)).sink_parquet(out)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
