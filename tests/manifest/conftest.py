import textwrap

import pytest

from inferd.manifest.loader import load_manifest
from inferd.manifest.problems import ManifestError


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "inferd.yaml"
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return load_manifest(path)

    return load


@pytest.fixture
def mistakes(load, tmp_path):
    """What a manifest is refused with: "LINE: KEY: MESSAGE" for each problem."""

    def mistakes(content):
        with pytest.raises(ManifestError) as caught:
            load(content)
        return str(caught.value).replace(f"{tmp_path}/inferd.yaml:", "").splitlines()

    return mistakes
