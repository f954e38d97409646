"""The real settings, on a data folder that goes when the tests end and with no ambient database or broker."""

import os
import tempfile

_data_dir = tempfile.TemporaryDirectory(prefix="apportion-tests-")
os.environ["APPORTION_DATA_DIR"] = _data_dir.name
for _name in ("DATABASE_URL", "REDIS_URL", "APPORTION_SECRET_KEY", "APPORTION_ALLOWED_HOSTS"):
    os.environ.pop(_name, None)

from apportion.settings import *  # noqa: E402, F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
