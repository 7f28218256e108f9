"""The daemon's scheduler and real workers in the test's own event loop, with no broker."""

import asyncio
import contextlib

import msgspec

from inferd.core.host import Workload
from inferd.core.jobs import Form, Submission
from inferd.manifest.document import Manifest
from inferd.node.state import Node
from inferd.util.futures import called_back


def manifest_of(models, workers=1, **sections):
    document = {"version": 1, "models": models, "accelerators": {"cpu": {"workers": workers}}} | sections
    return msgspec.convert(msgspec.to_builtins(document, enc_hook=str), Manifest)


@contextlib.asynccontextmanager
async def running_node(models, **keys):
    node = Node(manifest_of(models, **keys))
    try:
        async with asyncio.timeout(120):
            async with node.stage(Workload(node.manifest.models)) as staged:
                staged.commit()
            yield node
    finally:
        await node.supervisor.stop()


def ask(node, model, request, **keys):
    """A future of the outcome."""
    payload = msgspec.json.encode(request)
    return called_back(lambda done: node.requests.submit(Submission(model, Form.JSON, payload, done, **keys)))


async def soon(condition):
    while not condition():
        await asyncio.sleep(0.005)
