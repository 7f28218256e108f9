.PHONY: deb-arm64 test-arm64 test-installed

ARM64_ROOT ?= .cache/arm64
ARM64_TESTS ?= tests/engine/test_through_the_broker.py tests/engine/test_onnx_has_all_that_tflite_has.py \
	tests/tasks/test_published_results_hold.py tests/worker tests/native tests/engine/test_real_models.py \
	tests/tasks/test_todays_real_models_are_read.py tests/formats/test_a_rewrite_gives_the_same_answers.py
# qemu-user passes no memory limit on. An emulated model takes seconds a picture, so only small ones get a whole data set.
ARM64_LEFT_OUT := memory_limit or (map50 and not coco_ssd) or (top1 and v2_1.0) or another_range or file_alone
in_arm64 = sh make/arm64.sh $(ARM64_ROOT)

deb-arm64: ## Build the arm64 Debian package into dist/, under emulation (slow; needs root)
	@$(call apt_install,debootstrap qemu-user-static)
	$(in_arm64) make deb
	mkdir -p dist && cp $(ARM64_ROOT)/inferd/dist/*.deb dist/

test-arm64: deb-arm64 ## Install that package in the emulated Debian, and run the main tests on it (slow; needs root)
	$(in_arm64) make test-installed ARM64_TESTS="$(ARM64_TESTS)"

# Runs inside the emulated Debian. The test tools get an environment of their own, which also sees the package's.
test-installed:
	@$(call apt_install,mosquitto)
	apt-get install -qy --reinstall --no-install-recommends ./dist/*.deb
	test -d /tools || python3 -m venv /tools
	echo /usr/lib/inferd/lib/python*/site-packages | tee $$(echo /tools/lib/python*/site-packages)/inferd.pth
	/tools/bin/pip install --quiet --no-compile hypothesis onnx psutil pytest pytest-timeout pytest-xdist
	INFERD_TEST_SLOWDOWN=10 /tools/bin/pytest -v -n auto --timeout 1800 --durations 10 \
		--ignore tests/native/test_other_builds.py -k "not ($(ARM64_LEFT_OUT))" $(ARM64_TESTS)
