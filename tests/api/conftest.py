import pytest
from rest_framework.test import APIClient

from clusters import services


class Client(APIClient):
    """Takes paths under the test cluster's, and sends JSON."""

    default_format = "json"

    def generic(self, method, path, *args, **kwargs):
        return super().generic(
            method, path if path.startswith("/") else f"/api/v1/clusters/test/{path}", *args, **kwargs
        )

    def apply(self, manifest):
        return self.post("manifests/", manifest, content_type="application/yaml")

    def names(self, path, key="name"):
        return [row[key] for row in self.get(path).json()["results"]]


@pytest.fixture
def api_as():
    def connect(user):
        client = Client()
        if user:
            client.credentials(HTTP_AUTHORIZATION=f"Bearer {services.create_token(user.username)}")
        return client

    return connect


@pytest.fixture
def api(api_as, admin, cluster):
    return api_as(admin)
