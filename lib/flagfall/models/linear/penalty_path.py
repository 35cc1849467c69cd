"""Ridge, lasso and elastic net from a Gram matrix alone, along a path of penalties.

A Gram matrix here is a `Factoriser`'s: its columns are the intercept, the inputs, and then the outputs.
Its first entry is therefore the number of rows, or their total weight, and the rest of its first row holds the
columns' sums.
"""

from dataclasses import dataclass

import numpy as np

from flagfall.kernels.arrays import Doubles
from flagfall.kernels.linear.coordinate_descent import penalised_path

PATH_POINTS = 100
JITTER = 1e-13  # of a diagonal: what rounding can take from it


@dataclass(frozen=True)
class PenaltyPath:
    """Solves one family of penalised problems. `alpha` is scaled as in scikit-learn's estimators."""

    lasso_share: float  # the L1 penalty's share: 0 for ridge, and 1 for the lasso
    outputs: int  # how many of the Gram matrix's last columns are outputs

    def alphas(self, gram: Doubles) -> Doubles:
        """The penalties to try on `gram`, from one that leaves next to no coefficient, down."""
        centred = _centred(gram)
        if self.lasso_share:
            cross_products = centred[: -self.outputs, -self.outputs :]
            largest = np.abs(cross_products).max() / gram[0, 0] / self.lasso_share
            return (largest or 1) * np.logspace(0, -4, PATH_POINTS)
        largest_squares = centred.diagonal()[: -self.outputs].max()
        return (largest_squares or 1) * np.logspace(2, -10, PATH_POINTS)

    def weights(self, gram: Doubles, alphas: Doubles) -> Doubles:
        """The (alpha, intercept and column, output) weights that fit `gram` under each of `alphas`."""
        rows = gram[0, 0]
        centred = _centred(gram)
        input_gram = centred[: -self.outputs, : -self.outputs]
        cross_products = centred[: -self.outputs, -self.outputs :]
        if self.lasso_share:
            variances = centred.diagonal()[-self.outputs :] / rows
            slopes = self._coordinate_descent(input_gram / rows, cross_products / rows, variances, alphas)
        else:
            slopes = _ridge_slopes(input_gram, cross_products, alphas)
        input_sums = gram[0, 1 : -self.outputs]
        output_sums = gram[0, -self.outputs :]
        intercepts = (output_sums - input_sums @ slopes) / rows
        return np.concatenate([intercepts[:, None], slopes], axis=1)

    def fold_errors(self, whole: Doubles, alphas: Doubles, fold: Doubles) -> Doubles:
        """For each of `alphas`, the squared error on the Gram matrix `fold` of a fit to the rest of `whole`."""
        if fold[0, 0] == whole[0, 0]:  # no rows are left to fit
            return np.zeros(len(alphas))
        weights = self.weights(whole - fold, alphas).transpose(0, 2, 1)
        input_gram = fold[: -self.outputs, : -self.outputs]
        cross_products = fold[-self.outputs :, : -self.outputs]
        output_squares = np.trace(fold[-self.outputs :, -self.outputs :])
        # |Xw - y|² = (X'Xw - 2X'y)·w + y'y
        gram_times_weights = (weights.reshape(-1, len(input_gram)) @ input_gram).reshape(weights.shape)
        return ((gram_times_weights - 2 * cross_products) * weights).sum((1, 2)) + output_squares

    def _coordinate_descent(
        self, covariance: Doubles, with_outputs: Doubles, variances: Doubles, alphas: Doubles
    ) -> Doubles:
        l1 = alphas * self.lasso_share
        l2 = alphas * (1 - self.lasso_share)
        # Each copy is contiguous, as the kernel was compiled for.
        paths = [
            penalised_path(covariance, with_output.copy(), variance, l1, l2)
            for with_output, variance in zip(with_outputs.T, variances, strict=True)
        ]
        return np.stack(paths, -1)


def _ridge_slopes(input_gram: Doubles, cross_products: Doubles, alphas: Doubles) -> Doubles:
    """(alpha, column, output) slopes. One eigendecomposition serves every alpha."""
    if len(alphas) == 1:  # a direct solve is more precise, where columns differ widely in size
        penalised = input_gram + np.diag(alphas + JITTER * input_gram.diagonal())
        return np.array([np.linalg.solve(penalised, cross_products)])
    eigenvalues, basis = np.linalg.eigh(input_gram)
    penalised_eigenvalues = eigenvalues.clip(0) + alphas[:, None]
    return basis @ (basis.T @ cross_products / penalised_eigenvalues[..., None])


def _centred(gram: Doubles) -> Doubles:
    """The Gram matrix of the rows less their mean, without the intercept."""
    sums = gram[0, 1:]
    return gram[1:, 1:] - np.outer(sums, sums) / gram[0, 0]
