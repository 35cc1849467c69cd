"""Preloaded by a Dask worker, this gives it one stand-in card."""

import pytest

from tests.support import stand_in

stand_in.install(pytest.MonkeyPatch(), cards=1)
