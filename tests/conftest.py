import pytest
from hypothesis import settings

pytest.register_assert_rewrite("reference")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")
