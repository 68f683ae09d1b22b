"""Fits along a named dimension of xarray objects, and predictions from their results."""

from .fitting import fit
from .predicting import interval, predict, residuals

__all__ = ["fit", "interval", "predict", "residuals"]
