.PHONY: bench-evidence

bench-evidence: test-packages $(VENV)/.dev .cache/mediamtx/bin/mediamtx ## Measure what evidence and clips cost in CPU, memory and disk (slow)
	$(BIN)/python -m benchmarks.evidence
