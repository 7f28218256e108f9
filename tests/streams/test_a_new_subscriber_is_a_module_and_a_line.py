from tests.streams.scenes import Topics, person
from tests.support.data import ROOT
from tests.support.home_assistant import film
from tests.support.startup import at_startup

THE_LINE = f"""
sys.path.insert(0, {str(ROOT)!r})
from inferd.streams.subscribers import SUBSCRIBERS
SUBSCRIBERS["guest book"] = "tests.doubles.guest_book"
"""


def test_a_made_up_subscriber_hears_events_and_adds_to_the_state(serve, bus, models, tmp_path):
    streams = {"door": {"source": "mqtt:door", "model": "objects"}}
    door = Topics(serve(models, streams=streams, env=at_startup(tmp_path, "inferd", THE_LINE)), "door")
    film(bus, "door", person(0.1), lambda: door.events)
    assert door.state(person=1)["guests"] == ["person 1 at door"]
