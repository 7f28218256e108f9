"""Telling a retained message that is slow from one that is absent, which MQTT has no packet for."""

from inferd.mqtt.connection import Connection

QUIET_S = 0.25  # a further wait, for clustered brokers that answer out of turn


async def round_trip(connection: Connection, empty_topic: str) -> bool:
    """Returns once the broker has sent all that it owed, however slow the line. False if the connection failed."""
    connection.subscribe(empty_topic, qos=0)
    return await connection.unsubscribe(empty_topic) and connection.connected
