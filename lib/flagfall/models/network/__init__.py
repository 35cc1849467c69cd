"""Neural networks, trained by torch DDP ranks on a gang.

`estimator` turns the settings into a `plan`, each rank runs `training` on it, and the result is a `model`.
The modules `estimator`, `config`, `architecture`, `plan`, `model` and `gpus` can be imported without
loading torch, which is slow to import. The others are loaded only to train or to predict.
"""
