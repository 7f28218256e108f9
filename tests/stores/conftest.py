from tests.streams.conftest import models as models
