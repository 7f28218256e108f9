"""Runs Home Assistant's core, its MQTT integration and some automations, and nothing that would look at the network.

    HA_PYTHON home_assistant_driver.py FOLDER BROKER_PORT

It reads FOLDER/configuration.yaml, and keeps FOLDER/seen.json up to date with its devices and entities, until SIGTERM.
It calls the action in FOLDER/call.json when there is one, and has an action `notify.phone` that takes notes.
"""

import asyncio
import json
import logging
import signal
import sys
from pathlib import Path
from unittest import mock

from homeassistant import bootstrap, config_entries, core, core_config, loader
from homeassistant.config import async_hass_config_yaml
from homeassistant.helpers import device_registry, entity_registry
from homeassistant.setup import async_setup_component


def seen(hass, fired, notified):
    entities = entity_registry.async_get(hass).entities.values()
    states = {entity.original_name: hass.states.get(entity.entity_id) for entity in entities}
    return {
        "version": core.__version__,
        "devices": [device.name for device in device_registry.async_get(hass).devices],
        "states": {name: state and state.state for name, state in states.items()},
        "attributes": {name: state and dict(state.attributes) for name, state in states.items()},
        "ids": {entity.original_name: entity.entity_id for entity in entities},
        "fired": fired,
        "notified": notified,
    }


async def add_broker(hass, port):
    """Fill in the form that a user would."""
    form = await hass.config_entries.flow.async_init("mqtt", context={"source": "user"})
    answers = {"broker": "127.0.0.1", "port": port, "other_settings": {"set_client_cert": False, "set_ca_cert": "off"}}
    result = await hass.config_entries.flow.async_configure(form["flow_id"], answers)
    assert result["type"] == "create_entry", result


async def main(folder, broker_port):
    hass, fired, notified = core.HomeAssistant(str(folder)), [], []
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    await core_config.async_process_ha_core_config(hass, {"media_dirs": {"local": str(folder / "media")}})
    config = await async_hass_config_yaml(hass)
    for component in ("http", "mqtt", "automation"):
        assert await async_setup_component(hass, component, config)
    if not hass.config_entries.async_entries("mqtt"):
        await add_broker(hass, broker_port)
    hass.bus.async_listen("automation_triggered", core.callback(lambda event: fired.append(event.data["name"])))
    hass.services.async_register("notify", "phone", core.callback(lambda call: notified.append(dict(call.data))))
    await hass.async_start()
    stopping = asyncio.Event()
    hass.loop.add_signal_handler(signal.SIGTERM, stopping.set)
    while not stopping.is_set():
        if (call := folder / "call.json").exists():
            await hass.services.async_call(*json.loads(call.read_text()), blocking=True)
            call.unlink()
        (folder / "seen.tmp").write_text(json.dumps(seen(hass, fired, notified), default=str))
        (folder / "seen.tmp").replace(folder / "seen.json")
        await asyncio.sleep(0.1)
    await hass.async_stop()


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    # MQTT depends on its web server, which would ask for a route to the internet to learn its own address, and falls
    # back to every interface when a configured one fails. Its port comes from $SETUP_PORT.
    with (
        mock.patch("homeassistant.components.http.async_get_source_ip", return_value="127.0.0.1"),
        mock.patch("homeassistant.components.http.server.DEFAULT_BIND", ["127.0.0.1"]),
    ):
        asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2])))
