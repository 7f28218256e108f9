.PHONY: test-hardware test-vendors bench-accelerators

TEST_PACKAGES += umockdev
TEST_NEEDS += .cache/tflite-runtime-2.14/.made

# The last tflite-runtime on PyPI has no wheel after Python 3.11, where its tests are skipped.
.cache/tflite-runtime-2.14/.made: $(VENV)/.made
	rm -rf $(@D) && mkdir -p $(@D)
	if $(BIN)/python -c 'import sys; sys.exit(sys.version_info >= (3, 12))'; then \
		$(PIP) install --no-deps --target $(@D) tflite-runtime==2.14.0 numpy==1.26.4; fi
	@touch $@

# OpenVINO, and its execution provider, which is built for x86-64 alone. Their telemetry package is left out.
ifeq ($(shell uname -m),x86_64)
TEST_NEEDS += .cache/onnxruntime-openvino/.made .cache/openvino/.made .cache/webgpu/.made
endif
.cache/webgpu/.made: $(VENV)/.made
	$(PIP) install --no-deps --upgrade --target $(@D) onnxruntime-ep-webgpu
	@touch $@
.cache/openvino/.made: $(VENV)/.made
	rm -rf $(@D)
	$(PIP) install --no-deps --no-compile --target $(@D) openvino
	@touch $@
.cache/onnxruntime-openvino/.made: $(VENV)/.made
	rm -rf $(@D)
	$(PIP) install --no-deps --no-compile --target $(@D) onnxruntime-openvino==1.24.1
	@touch $@

test-hardware: test-packages $(VENV)/.dev ## Serve MANIFEST=FILE on the attached accelerators, with PICTURE=FILE
	INFERD_HARDWARE_MANIFEST="$(MANIFEST)" INFERD_HARDWARE_PICTURE="$(PICTURE)" \
		$(BIN)/pytest -m hardware -s tests/devices/test_hardware.py

test-vendors: test-packages $(VENV)/.dev .cache/webgpu/.made ## Meet HailoRT's Python layer in HAILORT=CLONE, and serve on WebGPU
	@$(call apt_install,git libvulkan1)
	HAILORT="$(HAILORT)" HEFS="$(HEFS)" $(BIN)/pytest tests/devices/vendors.py

bench-accelerators: test-packages $(VENV)/.dev ## Measure failover and scheduling on simulated devices
	$(BIN)/python -m benchmarks.accelerators
