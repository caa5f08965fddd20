PYTHON ?= python3
NOX := .tools/bin/nox

.PHONY: demo stacks test

demo: $(NOX)
	$(NOX) -s demo -- $(ARGS)

stacks: $(NOX)
	$(NOX) -s stacks

test: $(NOX)
	$(NOX) $(ARGS)

$(NOX):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet 'nox[uv]'
