"""The mean of some rows of a quantised table. The file is only read: it has no operators to run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from inferd import _native
from inferd.core.model_info import TensorInfo
from inferd.errors import bad_request, model_error, too_large
from inferd.inputs import Array
from inferd.inputs.ports import own_tensors
from inferd.inputs.tensors import cast, to_array
from inferd.protocol.requests import Listed, Request
from inferd.tasks.base import MAX_RUNS, ModelContext, Result, Task


class EmbeddingTable(Task):
    runs_model = False
    own_inputs = (TensorInfo("ids", "int64", (-1,)),)

    def __init__(self, model: ModelContext) -> None:
        super().__init__(model)
        by_type = {constant.tensor.dtype: constant for constant in model.file.constants}
        table, scales = by_type.get("uint8"), by_type.get("float32")
        if not (
            model.file.tensor_count == 2
            and table
            and scales
            and len(table.tensor.shape) == 2
            and scales.tensor.shape == (table.tensor.shape[0], 1)
        ):
            raise model_error(
                "`embedding_table` needs a model of exactly two tensors: a uint8 table [buckets, size] and float32 "
                "scales [buckets, 1]. For a model that runs, use `task: embed` or `task: tensors`."
            )
        self._table = np.frombuffer(table.data, np.uint8).reshape(table.tensor.shape)
        self._scales = np.frombuffer(scales.data, np.float32).copy()  # the file need not align them

    def finish(self, request: Request, outputs: Sequence[Array], context: Any) -> Result:
        (given,) = own_tensors(self.own_inputs, request)
        lists: Any
        if isinstance(given, Listed) and given.depth == 2:  # these may differ in length
            lists, batch = given.values, True
        else:
            ids = to_array(given, "ids")
            if ids.ndim not in (1, 2):
                raise bad_request(f"`ids` is a list or a list of lists, but the shape {list(ids.shape)} came.")
            lists, batch = (ids, True) if ids.ndim == 2 else ([ids], False)
        if len(lists) > MAX_RUNS:
            raise too_large(f"`ids` has {len(lists)} lists, over the limit of {MAX_RUNS}. Split the batch.")
        if not len(lists) or not all(map(len, lists)):
            raise bad_request("`ids` has an empty list, which has no mean. Send at least one id in each.")
        means = np.empty((len(lists), self._table.shape[1]), np.float32)
        for row, mean in zip(lists, means, strict=True):
            ids = to_array(Listed(row, 1, isinstance(row[0], str | bytes)), "ids") if isinstance(row, list) else row
            try:
                _native.embedding_mean(self._table, self._scales, cast(ids, "int64", "ids"), mean)
            except IndexError as error:
                raise bad_request(
                    f"id {error.args[0]} is outside the table. Send 0 to {len(self._table) - 1}."
                ) from None
        if batch:
            return {"embedding": means.tolist()}
        return {"embedding": means[0].tolist() if self.model.bundle.spec.head else means[0]}
