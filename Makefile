PYTHON ?= python3
NOX := .tools/bin/nox

.PHONY: demo test

demo: $(NOX)
	$(NOX) -s demo -- $(ARGS)

test: $(NOX)
	$(NOX) $(ARGS)

$(NOX):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet nox
