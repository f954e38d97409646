"""The real settings, on a data folder that goes when the tests end and with no ambient database or broker."""

import os
import tempfile

_data_dir = tempfile.TemporaryDirectory(prefix="apportion-tests-")
for _name in list(os.environ):
    if _name in ("DATABASE_URL", "REDIS_URL") or _name.startswith("APPORTION_"):
        del os.environ[_name]
os.environ["APPORTION_DATA_DIR"] = _data_dir.name
os.environ["APPORTION_VALIDATE_EVERY"] = "1"  # For the workers that tests start.

from apportion import environment  # noqa: E402
from apportion.settings import *  # noqa: E402, F403

# The tests that run in this process then use a database of their own on that PostgreSQL server.
if _postgres := environment.read("TEST_DATABASE_URL", environment.database):
    DATABASES = {"default": _postgres}

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
