# From the repository's root:
#   docker build -f docker/Dockerfile --target runtime -t reloc:runtime .
#   docker build -f docker/Dockerfile --target full -t reloc:full .
ARG DISTRO=lyrical

FROM ros:${DISTRO}-ros-base AS built
WORKDIR /reloc
ENV PIP_NO_CACHE_DIR=1 UV_NO_CACHE=1
COPY . .
RUN /ros_entrypoint.sh make robot

# The nodes and the EKF, without torch.
FROM ros:${DISTRO}-ros-core AS runtime
WORKDIR /reloc
COPY --from=built /reloc .
RUN scripts/install-apt "ros-${ROS_DISTRO}-robot-localization" && rm -rf /var/lib/apt/lists/*
ENV RELOC_DISCOVERY_RANGE=SUBNET
ENTRYPOINT ["/ros_entrypoint.sh", "/reloc/scripts/run"]
CMD ["ros2", "launch", "reloc_node", "relocalize.launch.py", "map:=/maps/map.reloc"]

# Also mapping, Gazebo and rviz.
FROM built AS full
ARG UV_TORCH_BACKEND
COPY --from=mambaorg/micromamba:2 /bin/micromamba /usr/local/bin/
RUN scripts/install-apt "ros-${ROS_DISTRO}-robot-localization" "ros-${ROS_DISTRO}-rviz2" \
    && /ros_entrypoint.sh make setup gazebo \
    && rm -rf /var/lib/apt/lists/*
ENTRYPOINT ["/ros_entrypoint.sh", "/reloc/scripts/run"]
CMD ["make", "demo"]
