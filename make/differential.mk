# The comparison with real TensorFlow. It has its own environment, so `make test` runs without one.

.PHONY: test-differential test-differential-quick

DIFFERENTIAL_VENV := $(BUILD)/differential/venv
# Arguments of pytest, such as "-k gather --seed 1".
DIFFERENTIAL ?=
DIFFERENTIAL_PYTEST := PYTHONPATH=$(CURDIR)/python:$(CURDIR)/tools/site \
  $(DIFFERENTIAL_VENV)/bin/python -m pytest -q tests/differential

test-differential: engine $(DIFFERENTIAL_VENV)/has-packages
	$(DIFFERENTIAL_PYTEST) --size full $(DIFFERENTIAL)

test-differential-quick: engine $(DIFFERENTIAL_VENV)/has-packages
	$(DIFFERENTIAL_PYTEST) --size quick $(DIFFERENTIAL)

# tf_keras requires the `tensorflow` wheel, which would overwrite `tensorflow-cpu`.
$(DIFFERENTIAL_VENV)/has-packages: pyproject.toml | $(BIN)/python
	$(BIN)/python -m venv $(DIFFERENTIAL_VENV)
	$(DIFFERENTIAL_VENV)/bin/python tools/install_group.py differential
	$(DIFFERENTIAL_VENV)/bin/python -m pip install --quiet --no-deps 'tf-keras==2.22.*'
	touch $@
