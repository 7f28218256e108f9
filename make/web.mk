# The status page is tested in Debian's Chromium, and /metrics with Prometheus's own checker.
TEST_PACKAGES += chromium
TEST_NEEDS += promtool

.PHONY: promtool test-home-assistant

# Installing Debian 12's `prometheus` would start a server, so the one program is taken out of the package.
promtool: $(VENV)/.dev
	@command -v promtool > /dev/null || test -x $(BIN)/promtool || sh make/promtool.sh $(BIN) || \
		echo "promtool is missing, so one test will skip. Put it on the PATH." >&2

test-home-assistant: test-packages $(VENV)/.dev ## Check discovery with real Home Assistant; needs HA_PYTHON (slow)
	$(BIN)/pytest tests/integrations/real_home_assistant.py
