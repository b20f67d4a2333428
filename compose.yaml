# Caulk on this node's containerd, with a container for each service:
#
#   docker compose up --build --detach
#
# Settings go in `.env`, beside this file. docs/deployment.md lists them.
name: caulk

x-locked-down: &locked-down
  read_only: true
  cap_drop: [ALL]
  security_opt: ['no-new-privileges:true']
  logging:
    driver: json-file
    options: { max-size: 10m, max-file: '3' }

x-build: &build
  context: .
  # A node's Docker often has no bridge.
  network: host
  args:
    NODE_IMAGE: ${NODE_IMAGE:-node:22-bookworm-slim}

x-settings: &settings
  - path: ${CAULK_ENV_FILE:-.env}
    required: false

# These beat the config file, since the mounts below depend on them.
x-paths: &paths
  CAULK_ROOT_DIR: &root ${CAULK_ROOT_DIR:-/var/lib/kubelet}
  CAULK_STATIC_POD_PATH: &manifests ${CAULK_STATIC_POD_PATH:-/etc/kubernetes/manifests}
  CAULK_POD_LOGS_DIR: &pod-logs ${CAULK_POD_LOGS_DIR:-/var/log/pods}
  CAULK_CONTAINER_LOGS_DIR: &container-logs ${CAULK_CONTAINER_LOGS_DIR:-/var/log/containers}
  CAULK_HEALTHZ_BIND_ADDRESS: ${CAULK_HEALTHZ_BIND_ADDRESS:-127.0.0.1}

x-service: &service
  <<: *locked-down
  pull_policy: never
  restart: unless-stopped
  init: true
  stop_grace_period: 20s
  network_mode: host
  uts: host
  env_file: *settings
  environment: *paths
  depends_on: [nats]

x-mounts:
  - &config
    type: bind
    source: &config-dir ${CONFIG_MOUNT:-/etc/caulk}
    target: *config-dir
    read_only: true
    bind: { create_host_path: true }
  # The socket's directory, since the runtime makes a new socket at each start.
  - &runtime
    type: bind
    source: &runtime-dir ${RUNTIME_MOUNT:-/run/containerd}
    target: *runtime-dir
    read_only: true
    bind: { propagation: rslave, create_host_path: true }
  - &plugins-registry ${CAULK_ROOT_DIR:-/var/lib/kubelet}/plugins_registry:${CAULK_ROOT_DIR:-/var/lib/kubelet}/plugins_registry:ro
  # With propagation, as a copy of a volume's mount that missed the unmount would keep it busy.
  - &root-following
    type: bind
    source: *root
    target: *root
    bind: { propagation: rslave, create_host_path: true }
  # As `tmpfs`, these hide the other services' passwords, the node's keys and the pods' volumes.
  - &no-passwords ${CAULK_ROOT_DIR:-/var/lib/kubelet}/caulk:size=4k
  - &no-keys ${CAULK_ROOT_DIR:-/var/lib/kubelet}/pki:size=4k
  - &no-pods ${CAULK_ROOT_DIR:-/var/lib/kubelet}/pods:size=4k
  - &no-data ${CAULK_ROOT_DIR:-/var/lib/kubelet}/volumes:size=4k

services:
  # Runs to its end before the others start. It makes the passwords once, and keeps them.
  credentials:
    <<: *locked-down
    image: caulk/credentials
    pull_policy: never
    build: { <<: *build, dockerfile: apps/credentials/Dockerfile }
    network_mode: none
    uts: host
    env_file: *settings
    environment:
      <<: *paths
      CAULK_NATS: nats://127.0.0.1:${NATS_PORT:-10270}
    volumes:
      - *config
      - { type: bind, source: *root, target: *root, bind: { create_host_path: true } }

  nats:
    <<: *locked-down
    image: ${NATS_IMAGE:-nats:2.11-alpine}
    entrypoint: [nats-server]
    command: -c /config/nats.conf -js -sd /store -a 127.0.0.1 -p ${NATS_PORT:-10270}
    restart: unless-stopped
    # At SIGTERM, some releases exit with code 1.
    stop_signal: SIGINT
    network_mode: host
    depends_on:
      credentials: { condition: service_completed_successfully, restart: true }
    healthcheck:
      test: nc -w 1 127.0.0.1 ${NATS_PORT:-10270} </dev/null | grep -q ^INFO
      start_period: 30s
    volumes:
      - ${CAULK_ROOT_DIR:-/var/lib/kubelet}/caulk/nats:/config:ro
      # Not on the state disk: nats-server 2.9 can hang for good when its own disk is full.
      - ${NATS_STORE:-/run/caulk/nats}:/store

  plugin-watcher:
    <<: *service
    image: caulk/plugin-watcher
    build: { <<: *build, dockerfile: apps/plugin-watcher/Dockerfile }
    # To dial a socket that another user owns.
    cap_add: [DAC_OVERRIDE]
    volumes:
      - *config
      - *plugins-registry
      # For `plugins`, which Docker 20.10 cannot mount with propagation before it exists.
      - { <<: *root-following, read_only: true }
      - ${CAULK_ROOT_DIR:-/var/lib/kubelet}/caulk/plugin-watcher:${CAULK_ROOT_DIR:-/var/lib/kubelet}/caulk/plugin-watcher
    tmpfs:
      - *no-passwords
      - *no-keys
      - *no-pods
      - *no-data
      - ${CAULK_ROOT_DIR:-/var/lib/kubelet}/device-plugins:size=4k
      - ${CAULK_ROOT_DIR:-/var/lib/kubelet}/pod-resources:size=4k

  device-manager:
    <<: *service
    image: caulk/device-manager
    build: { <<: *build, dockerfile: apps/device-manager/Dockerfile }
    cap_add: [DAC_OVERRIDE]
    volumes:
      - *config
      - *plugins-registry
      # The DRA checkpoint is replaced by a rename in the root directory itself.
      - *root-following
      - ${CAULK_ROOT_DIR:-/var/lib/kubelet}/caulk/device-manager:${CAULK_ROOT_DIR:-/var/lib/kubelet}/caulk/device-manager
    tmpfs: [*no-passwords, *no-keys, *no-pods, *no-data]

  volume-manager:
    <<: *service
    profiles: [cluster, volumes]
    image: caulk/volume-manager
    build: { <<: *build, dockerfile: apps/volume-manager/Dockerfile }
    # To run the node's mount, mkfs and losetup in the node's mount namespace, to give a volume's
    # files their group, and to reach an NFS server from a reserved port.
    pid: host
    cap_add:
      [SYS_ADMIN, SYS_CHROOT, SYS_PTRACE, CHOWN, DAC_OVERRIDE, FOWNER, FSETID, NET_BIND_SERVICE]
    security_opt: ['no-new-privileges:true', 'apparmor:unconfined']
    # Every block device, and /dev/loop-control.
    device_cgroup_rules: ['b *:* rw', 'c 10:237 rw']
    environment:
      <<: *paths
      CAULK_HOST_ROOT: /host
    volumes:
      - *config
      - /:/host:ro,rslave
      - *root-following

  pod-runner:
    <<: *service
    image: caulk/pod-runner
    build: { <<: *build, dockerfile: apps/pod-runner/Dockerfile }
    # To mount pods' volumes, to own, open and delete the files in them, to run the node's iptables,
    # and to count the deleted files that pods hold open.
    pid: host
    cap_add:
      [SYS_ADMIN, CHOWN, DAC_OVERRIDE, FOWNER, FSETID, SYS_CHROOT, NET_ADMIN, NET_RAW, SYS_PTRACE]
    # Docker's AppArmor profile forbids mounts.
    security_opt: ['no-new-privileges:true', 'apparmor:unconfined']
    cgroup: host
    environment:
      <<: *paths
      CAULK_HOST_ROOT: /host
    volumes:
      - *config
      - *runtime
      - /:/host:rslave
      - type: bind
        source: *root
        target: *root
        # So that the volumes that it mounts reach the node, and outlive this container.
        bind: { propagation: rshared, create_host_path: true }
      - type: bind
        source: *manifests
        target: *manifests
        read_only: true
        bind: { create_host_path: true }
      - { type: bind, source: *pod-logs, target: *pod-logs, bind: { create_host_path: true } }
      - type: bind
        source: *container-logs
        target: *container-logs
        bind: { create_host_path: true }

  pod-killer:
    <<: *service
    image: caulk/pod-killer
    build: { <<: *build, dockerfile: apps/pod-killer/Dockerfile }
    volumes:
      - *config
      - *runtime
      - ${CAULK_ROOT_DIR:-/var/lib/kubelet}/caulk/pod-killer:${CAULK_ROOT_DIR:-/var/lib/kubelet}/caulk/pod-killer

  stream-proxy:
    <<: *service
    image: caulk/stream-proxy
    build: { <<: *build, dockerfile: apps/stream-proxy/Dockerfile }
    # To see and to hang up the processes of abandoned execs, which Docker's AppArmor profile forbids.
    pid: host
    cap_add: [KILL]
    security_opt: ['no-new-privileges:true', 'apparmor:unconfined']
    volumes:
      - *config
      - *runtime
      - type: bind
        source: *pod-logs
        target: *pod-logs
        read_only: true
        bind: { create_host_path: true }
      - ${CAULK_ROOT_DIR:-/var/lib/kubelet}/caulk/stream-proxy:${CAULK_ROOT_DIR:-/var/lib/kubelet}/caulk/stream-proxy

  cluster-link:
    <<: *service
    profiles: [cluster]
    image: caulk/cluster-link
    build: { <<: *build, dockerfile: apps/cluster-link/Dockerfile }
    environment:
      <<: *paths
      CAULK_HOST_ROOT: /host
    volumes:
      - *config
      - *runtime
      # For the machine's identity, and for how full its disks are.
      - /:/host:ro,rslave
      - *root-following
      - ${KUBECONFIG_MOUNT:-/etc/kubernetes}:${KUBECONFIG_MOUNT:-/etc/kubernetes}
