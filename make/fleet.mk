.PHONY: fleet-kills bench-fleet bench-fleet-gates bench-default-trial bench-uplink

TEST_PACKAGES += openssl

fleet-kills: test-packages $(VENV)/.dev ## SIGKILL and a full disk at each line of an update (slow)
	$(BIN)/python -m tests.fleet.kills $(KILL_ARGS)

bench-fleet: test-packages $(VENV)/.dev ## Roll a 4 MB model out to 100 and to 1,000 simulated nodes (needs 5 GB of disk)
	$(BIN)/python -m benchmarks.fleet

bench-fleet-gates: test-packages $(VENV)/.dev ## Try a damaged model on each gate, and time requests in a shadow trial
	$(BIN)/python -m benchmarks.fleet_gates

bench-default-trial: test-packages $(VENV)/.dev ## Deploy bad and harmless releases with no gate keys, and weigh the held inputs
	$(BIN)/python -m benchmarks.default_trial

bench-uplink: test-packages $(VENV)/.dev ## Count the bytes that an idle node sends over its uplink
	$(BIN)/python -m benchmarks.uplink
