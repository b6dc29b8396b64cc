"""The tests that every scheduler and back end must pass, for a plug-in's author to import. They need pytest."""

import pytest

pytest.register_assert_rewrite("schedulers.testing.bench", "schedulers.testing.contract")
