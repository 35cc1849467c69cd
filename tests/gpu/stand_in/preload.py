"""Preloaded by a Dask worker, this gives it one stand-in card."""

import pytest

from tests.gpu import stand_in

stand_in.install(pytest.MonkeyPatch(), cards=1)
