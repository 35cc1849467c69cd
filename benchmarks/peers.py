"""The same jobs as users write them today. Each runs as its own process, and imports only what it needs."""

import json
import sys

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


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
