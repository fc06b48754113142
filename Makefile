# Each target does its own set-up, and skips what is up to date.
RUN := scripts/run
BUILD_APT := cmake g++ $(if $(ROS_DISTRO),python3-dev python3-venv)
MAPPING_APT := libegl1 libgl1 libgl1-mesa-dri libgomp1 libusb-1.0-0
TEST_APT := chromium
PYTHON_FILES := .python-version pyproject.toml constraints.txt scripts/install-python
PACKAGE_FILES := $(wildcard src/*/package.xml src/*/setup.* src/*/CMakeLists.txt src/*/msg/* src/*/srv/*)

.PHONY: setup robot gazebo demo lint test clean check-ros build-apt mapping-apt
.NOTPARALLEL:

setup: build-apt mapping-apt .venv/.full install/.built

# Only what locating needs: no torch and no renderer.
robot: build-apt install/.built

gazebo:
	@scripts/install-gazebo

demo: setup
	$(RUN) python -m reloc_node.demo

lint: setup
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) lint-imports --no-cache --no-logo
	$(RUN) mypy

# Ubuntu has Chromium only as a snap. Without it the browser tests skip and say why, except in CI.
test: lint gazebo
	@scripts/install-apt iproute2
	@scripts/install-apt $(TEST_APT) || [ -z "$$CI" ]
	ROS_PYTHON_CHECK_FIELDS=1 $(TEST_WRAPPER) $(RUN) pytest --numprocesses 3 $(PYTEST_ARGS)

clean:
	rm -rf .python .venv build install log

# Before anything is installed: a ROS on another Python version cannot work.
check-ros:
	@[ -z "$$ROS_DISTRO" ] || scripts/find-python > /dev/null

build-apt: check-ros
	@scripts/install-apt $(BUILD_APT)

mapping-apt:
	@scripts/install-apt $(MAPPING_APT)

.venv/.robot: $(PYTHON_FILES)
	scripts/install-python colcon
	@touch $@

.venv/.full: $(PYTHON_FILES)
	scripts/install-python colcon,dev,mapping,ray,terrain
	@touch .venv/.robot $@

# The directories are listed because a file that is new in them needs its link.
install/.built: .venv/.robot $(PACKAGE_FILES) launch params
	scripts/build-packages
	@touch $@
