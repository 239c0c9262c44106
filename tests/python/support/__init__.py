"""What tests share. A test's file never imports another's.

A failed assertion shows its values in these modules too, but not in this one: PYTEST_DONT_REWRITE.
"""

import pytest

pytest.register_assert_rewrite(__name__)
