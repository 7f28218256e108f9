"""A provider's cache of built models. Its entries go by a model's name, so each model gets a folder of its own."""

import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_OURS = re.compile(r"[0-9a-f]{32}-[\w.+]+")
_MOST_KEPT = 16


def own_caches(options: Mapping[str, str], sha256: str, runtime: str, default: Path | None) -> dict[str, str]:
    """The options with each cache's folder replaced by one in it, for this model and this version of the runtime."""
    own = dict(options)
    if default and any(key.startswith("trt_") and key.endswith("cache_enable") for key in options):
        own.setdefault("trt_engine_cache_path", str(default))
    for key, value in own.items():
        if re.search(r"cache_?(dir|directory|path)$", key, re.IGNORECASE) and value:
            folder = Path(value, f"{sha256[:32]}-{runtime}")
            own[key] = str(folder)
            with suppress(OSError):  # the provider says so, if it minds
                folder.mkdir(parents=True, exist_ok=True)
                folder.touch()
                ours = [each for each in folder.parent.iterdir() if _OURS.fullmatch(each.name)]
                for unused in sorted(ours, key=lambda each: -each.stat().st_mtime)[_MOST_KEPT:]:
                    shutil.rmtree(unused)
    return own
