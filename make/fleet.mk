.PHONY: fleet-kills bench-fleet

TEST_PACKAGES += openssl

fleet-kills: test-packages $(VENV)/.dev ## SIGKILL and a full disk at each line of an update (slow)
	$(BIN)/python -m tests.fleet.kills $(KILL_ARGS)

bench-fleet: test-packages $(VENV)/.dev ## Roll a 4 MB model out to 100 and to 1,000 simulated nodes (needs 5 GB of disk)
	$(BIN)/python -m benchmarks.fleet
