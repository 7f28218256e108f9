import msgspec
import pytest

from inferd.engine.local import LocalModel
from inferd.files.bundles import close_bundle, open_bundle
from inferd.manifest.local import Limits
from inferd.manifest.models import ModelSpec
from tests.support.worker import Worker


@pytest.fixture
def bundle():
    """Makes a bundle from a file and the keys of a manifest entry."""
    made = []

    def make(file=None, **keys):
        entry = msgspec.to_builtins({"file": file, **keys}, enc_hook=str)
        made.append(open_bundle("model", msgspec.convert(entry, ModelSpec)))
        return made[-1]

    yield make
    for each in made:
        close_bundle(each)


class Served:
    def __init__(self, model):
        self.model, self.info = model, model.info

    def run(self, request):
        return self.model.run(request if isinstance(request, bytes) else msgspec.json.encode(request))

    def result(self, request):
        outcome = self.run(request)
        assert outcome.ok, outcome.error
        return outcome.result()

    def output(self, request):
        (only,) = self.result(request)["outputs"].values()
        return only

    def refusal(self, request, status="bad_request"):
        outcome = self.run(request)
        assert outcome.status == status, outcome
        return outcome.error


@pytest.fixture
def local(bundle):
    """Loads a model in this process."""
    return lambda file=None, limits=None, **keys: Served(LocalModel(bundle(file, **keys), limits or Limits()))


@pytest.fixture(scope="session")
def worker():
    """One for all the tests that leave it alive. A run may use 64 MB."""
    with Worker(limits=Limits(max_tensor_mb=64)) as shared:
        yield shared
