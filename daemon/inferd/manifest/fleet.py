"""The `fleet` section."""

from typing import Annotated

from inferd.manifest.values import NotNegative, SecretFile, Section, about


class FleetSpec(Section, frozen=True, kw_only=True):
    """Whose releases the node takes."""

    trusted_keys: Annotated[tuple[SecretFile, ...], about("Public key files. With none, no release is taken")] = ()
    allow_code: Annotated[bool, about("Take releases that carry a model's `code`")] = False
    probation_s: Annotated[NotNegative, about("How long a new release may still roll itself back")] = 60
