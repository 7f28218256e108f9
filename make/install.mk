.PHONY: test-install

test-install: test-packages $(VENV)/.dev ## Install from a wheel, the sdist and git, and serve a request (slow)
	@$(call apt_install,git)
	$(BIN)/pytest tests/packaging/installs.py
