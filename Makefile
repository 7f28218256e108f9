# `make demo` and `make test` each do all their own set-up on Debian 12. `make help` lists the rest.
#
# A file in make/ adds its own targets, and appends to these lists:
#   BUILD_PACKAGES  Debian packages that building and running inferd needs
#   TEST_PACKAGES   Debian packages that only the tests need
#   TEST_NEEDS      targets to make before pytest starts

PYTHON ?= python3
VENV ?= .venv
# Many tests wait on other processes, so two run for each core.
PYTEST_ARGS ?= -n $(shell expr 2 \* $$(nproc)) --maxprocesses 8
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check

BUILD_PACKAGES := build-essential cmake libjpeg-dev libusb-1.0-0 python3-dev python3-venv
TEST_PACKAGES := mosquitto mosquitto-clients
TEST_NEEDS :=
ifeq ($(shell uname -m),x86_64)
TEST_PACKAGES += gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
endif

QUICK_TESTS := engine evaluation formats inputs manifest native packaging protocol runtimes tasks worker \
	cli/test_files_go_in_and_lines_come_out.py client/test_requests_get_their_own_replies.py \
	fleet/test_signed_commands.py fleet/test_stored_formats_stay_readable.py mqtt/test_packets.py \
	node/test_scheduler.py node/test_serving.py node/test_reload.py stores/test_every_store_keeps_one_policy.py \
	streams/feeds/test_signals_become_windows.py streams/test_a_chain_is_one_thing.py \
	streams/test_lines_and_zones_count_once.py streams/test_the_tracker_is_steady.py \
	web/test_http_serves_what_mqtt_does.py
SLOW_AMONG_THEM := formats/test_a_detector_does_less_for_the_same_boxes.py native/test_other_builds.py \
	tasks/test_advice_works_when_followed.py tasks/test_published_results_hold.py \
	tasks/test_todays_real_models_are_read.py

# The install is editable, so only these call for another.
BUILD_INPUTS := pyproject.toml CMakeLists.txt $(shell find native -type f)

# $(call apt_install,PACKAGES) installs those that are missing, and asks for sudo only then.
apt_install = sh make/apt-install.sh $(1)

# Modules are compiled on first use, which is far quicker than pip compiling them all, provided that it happens once.
unexport PYTHONDONTWRITEBYTECODE

export ORT_DISABLE_TELEMETRY := 1

.DEFAULT_GOAL := help
.DELETE_ON_ERROR:
.NOTPARALLEL:
.PHONY: help demo check test test-slow lint format schema clean build-packages test-packages

include $(wildcard make/*.mk)

help: ## List these targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1|/p' $(MAKEFILE_LIST) | awk -F'|' '{printf "make %-20s %s\n", $$1, $$2}'

demo: $(VENV)/.demo ## Send a photograph through a broker and the daemon
	$(BIN)/inferd demo

test: test-packages lint $(TEST_NEEDS) ## Lint, check types and run the tests
	$(BIN)/pytest $(PYTEST_ARGS)

test-slow: test-packages $(VENV)/.dev $(TEST_NEEDS) ## Run the tests that take too long for CI
	$(BIN)/pytest $(PYTEST_ARGS) -m slow

check: test-packages lint ## Lint, and run the quick tests of every part, in under two minutes
	$(BIN)/pytest $(PYTEST_ARGS) $(addprefix tests/,$(QUICK_TESTS)) $(addprefix --deselect tests/,$(SLOW_AMONG_THEM))

lint: $(VENV)/.dev ## Check style, types and the direction of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(VENV)/.dev ## Format the Python code
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

schema: $(VENV)/.dev ## Write the manifest's JSON Schema again
	$(BIN)/inferd check --schema > config/inferd.schema.json

clean: ## Remove the virtual environment and what was built
	rm -rf $(VENV) build dist

build-packages:
	@$(call apt_install,$(BUILD_PACKAGES))

test-packages:
	@$(call apt_install,$(BUILD_PACKAGES) $(TEST_PACKAGES))

$(VENV)/.made: | build-packages
	$(PYTHON) -m venv $(VENV)
	@touch $@

$(VENV)/.demo: $(BUILD_INPUTS) $(VENV)/.made
	$(PIP) install --no-compile --editable '.[broker]'
	@touch $@

$(VENV)/.dev: $(BUILD_INPUTS) $(VENV)/.made
	$(PIP) install --no-compile --editable '.[broker,dev,frigate,http,onnx,video]'
	@touch $(VENV)/.demo $@
