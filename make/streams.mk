.PHONY: soak-readings test-scenes test-streams bench-streams bench-tracking

MEDIAMTX := .cache/mediamtx/bin/mediamtx

# Debian has no RTSP server. Where micromamba is not there to fetch one, the three tests that need it are skipped.
TEST_NEEDS += $(if $(shell command -v micromamba),$(MEDIAMTX))
$(MEDIAMTX):
	@command -v micromamba >/dev/null || { echo "Install micromamba, or put MediaMTX at $@." >&2; exit 1; }
	micromamba create --yes --quiet --prefix $(CURDIR)/.cache/mediamtx --channel conda-forge mediamtx

# An independent encoder of Sparkplug B. It pins an older paho, so it lives apart and runs in a process of its own.
TEST_NEEDS += .cache/sparkplug/.made
.cache/sparkplug/.made: $(VENV)/.made
	$(PIP) install --no-warn-conflicts --upgrade --target $(@D) 'pysparkplug>=0.6,<0.7'
	@touch $@

soak-readings: test-packages $(VENV)/.dev ## A million readings from 2,000 senders, through kills and outages (slow)
	$(BIN)/python -m tests.streams.readings.soak

test-scenes: $(VENV)/.dev ## Count 200 composed scenes, and print the share that are wholly right (slow)
	$(BIN)/python -m tests.streams.composed 200

test-streams: test-packages $(VENV)/.dev $(MEDIAMTX) ## Play real clips over RTSP, with outages and kills (slow)
	$(BIN)/pytest -s tests/streams/real_time.py

bench-streams: test-packages $(VENV)/.dev $(MEDIAMTX) ## Measure the motion gate, eight streams at once, and the outbox (slow)
	$(BIN)/python -m benchmarks.streams

bench-tracking: $(VENV)/.dev ## Score the tracker on PETS 2009 beside ByteTrack, and time it in a crowd (slow)
	$(BIN)/pip install --quiet 'trackers>=2.6.1,<3'
	$(BIN)/python -m benchmarks.tracking
