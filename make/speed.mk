.PHONY: performance bench-serving bench-interfaces bench-memory bench-accuracy bench-rewrites bench-scaling bench-mqtt

performance: bench-serving bench-interfaces bench-memory bench-accuracy bench-scaling ## Measure everything, and write docs/design/figures.md again (slow)
	$(BIN)/python -m benchmarks.speed.page

bench-serving: test-packages $(VENV)/.dev .cache/opencv/.made ## Compare inferd with a tuned script, through Mosquitto
	PYTHONPATH=.cache/opencv $(BIN)/python -m benchmarks.speed.serving $(CASES)

bench-interfaces: test-packages $(VENV)/.dev .cache/opencv/.made ## Time each feature through each interface, worst first
	PYTHONPATH=.cache/opencv $(BIN)/python -m benchmarks.interfaces $(GROUPS)

bench-memory: test-packages $(VENV)/.dev ## Weigh eight models on four workers, beside the inferd command in OTHER
	$(BIN)/python -m benchmarks.speed.memory $(OTHER)

bench-accuracy: $(VENV)/.dev ## Check that the fast path keeps each real model's accuracy
	$(BIN)/python -m benchmarks.speed.accuracy

bench-rewrites: $(VENV)/.dev ## Score each real detector with and without its rewrite (slow)
	$(BIN)/python -m benchmarks.speed.rewrites

bench-scaling: test-packages $(VENV)/.dev ## Check the cost of ten times the pixels, the models and the queue
	$(BIN)/python -m benchmarks.speed.scaling

# Only the script that inferd is compared with uses OpenCV.
.cache/opencv/.made: $(VENV)/.made
	$(PIP) install --no-deps --upgrade --target $(@D) opencv-python-headless
	@touch $@

bench-mqtt: test-packages $(VENV)/.dev ## Measure what the way round paho gains
	$(BIN)/python -m benchmarks.mqtt
