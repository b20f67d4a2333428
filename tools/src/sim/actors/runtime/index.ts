import { dirname } from 'node:path';
import { implement, type Implementation } from '@caulk/grpc';
import { EventsService, TaskExit } from '@caulk/proto/containerd-events';
import {
  type Container as ListedContainer,
  ContainerState,
  ContainerStats,
  ContainerStatusResponse,
  type PodSandbox,
  PodSandboxConfig,
  PodSandboxState,
  PodSandboxStatusResponse,
  RuntimeServiceService,
  StatusResponse,
} from '@caulk/proto/cri';
import { NO_DEADLINE, Wakeup } from '@caulk/scope';
import { serve, socketPathOf } from '../../env/grpc-server.js';
import type { Process } from '../../env/process.js';
import { imageService } from './images.js';
import { Lifecycle } from './lifecycle.js';
import type { Container, RuntimeState, Sandbox } from './state.js';

/** NamespaceMode.NODE. */
const HOST_NETWORK = 2;

/** containerd 1.6. `tools/test/sim-runtime.lab.test.ts` holds the two to the same contract. */
export async function serveRuntime(
  process: Process,
  state: RuntimeState,
  endpoint: string,
): Promise<void> {
  process.kernel.files.makeDirectory(dirname(socketPathOf(endpoint)));
  const services = [runtimeService(state), imageService(state), eventService(state)];
  await serve(process, process.scope, endpoint, services);
}

function runtimeService(state: RuntimeState): Implementation {
  const lifecycle = new Lifecycle(state);
  const empty = (): object => ({});
  return implement(RuntimeServiceService, {
    version: () => ({
      version: '0.1.0',
      runtimeName: 'containerd',
      runtimeVersion: state.version,
      runtimeApiVersion: 'v1',
    }),
    status() {
      const conditions = ['RuntimeReady', 'NetworkReady'].map((type) => ({ type, status: true }));
      return StatusResponse.fromPartial({ status: { conditions } });
    },
    runPodSandbox: async ({ config = PodSandboxConfig.create() }, { scope }) => ({
      podSandboxId: await lifecycle.runSandbox(scope, config),
    }),
    stopPodSandbox: ({ podSandboxId }, { scope }) =>
      lifecycle.stopSandbox(scope, lifecycle.sandbox(podSandboxId)).then(empty),
    removePodSandbox: ({ podSandboxId }, { scope }) =>
      lifecycle.removeSandbox(scope, podSandboxId).then(empty),
    podSandboxStatus({ podSandboxId }) {
      const sandbox = lifecycle.sandbox(podSandboxId);
      const network: number | undefined =
        sandbox.config.linux?.securityContext?.namespaceOptions?.network;
      const ip = network === HOST_NETWORK ? '' : sandbox.ip;
      return PodSandboxStatusResponse.fromPartial({
        status: { ...listedSandbox(sandbox), network: { ip } },
      });
    },
    listPodSandbox: ({ filter }) => ({
      items: [...state.sandboxes.values()]
        .map(listedSandbox)
        .filter((each) => matches(each, filter)),
    }),
    createContainer: async (request, { scope }) => ({
      containerId: await lifecycle.createContainer(scope, request),
    }),
    startContainer: ({ containerId }, { scope }) =>
      lifecycle.startContainer(scope, lifecycle.container(containerId)).then(empty),
    stopContainer: ({ containerId, timeout }, { scope }) =>
      lifecycle.stopContainer(scope, lifecycle.container(containerId), Number(timeout)).then(empty),
    removeContainer: ({ containerId }, { scope }) =>
      lifecycle.removeContainer(scope, containerId).then(empty),
    listContainers: ({ filter }) => ({
      containers: [...state.containers.values()]
        .filter(({ sandbox }) => !filter?.podSandboxId || sandbox.id === filter.podSandboxId)
        .map(listedContainer)
        .filter((each) => matches(each, filter)),
    }),
    containerStatus({ containerId }) {
      const container = lifecycle.container(containerId);
      const { startedAt, finishedAt, exitCode, reason, message, config } = container;
      const exit = container.state === ContainerState.CONTAINER_EXITED && {
        finishedAt,
        exitCode,
        reason,
        message,
      };
      const more = {
        startedAt,
        ...exit,
        mounts: config.mounts,
        logPath: state.logPathOf(container),
      };
      return ContainerStatusResponse.fromPartial({
        status: { ...listedContainer(container), ...more },
      });
    },
    async updateContainerResources({ containerId, linux }, { scope }) {
      await scope.sleep(state.kernel.random.latency(20));
      const { resources } = lifecycle.container(containerId).config.linux ?? {};
      // As containerd does, it leaves alone what is zero or empty.
      const given = Object.entries(linux ?? {}).filter(
        ([, value]) => typeof value !== 'object' && value,
      );
      if (resources) Object.assign(resources, Object.fromEntries(given));
      state.events.emit('containerUpdated');
      return {};
    },
    containerStats: ({ containerId }) => ({
      stats: statsOf(state, lifecycle.container(containerId)),
    }),
    listContainerStats: ({ filter }) => ({
      stats: state.running
        .filter((each) => matches(listedContainer(each), { id: '', labelSelector: {}, ...filter }))
        .map((each) => statsOf(state, each)),
    }),
    reopenContainerLog({ containerId }) {
      const container = lifecycle.container(containerId);
      if (!container.behaviour) throw new Error('container is not running');
      state.openLog(container);
      return {};
    },
    execSync: async (request, { scope }) => ({
      exitCode: await lifecycle.execute(scope, request),
      stdout: new Uint8Array(),
      stderr: new Uint8Array(),
    }),
  });
}

function eventService({ events }: RuntimeState): Implementation {
  return implement(EventsService, {
    async subscribe(_request, { scope, send }) {
      scope.on(events, 'exited', (id: string) => {
        const event = {
          typeUrl: 'containerd.events.TaskExit',
          value: TaskExit.encode({ containerId: id, id }).finish(),
        };
        scope.after(0, () => send({ namespace: 'k8s.io', topic: '/tasks/exit', event }));
      });
      await new Wakeup().wait(scope, NO_DEADLINE);
    },
  });
}

function matches(
  { id, state, labels }: PodSandbox | ListedContainer,
  filter:
    | { id: string; state?: { state: number } | undefined; labelSelector: Record<string, string> }
    | undefined,
): boolean {
  if (!filter) return true;
  const actual: number = state;
  return (
    (filter.id === '' || filter.id === id) &&
    (filter.state?.state ?? actual) === actual &&
    Object.entries(filter.labelSelector).every(([key, value]) => labels[key] === value)
  );
}

function statsOf(state: RuntimeState, container: Container): ContainerStats {
  return ContainerStats.fromPartial({
    attributes: { id: container.id },
    ...(container.behaviour && {
      cpu: { usageCoreNanoSeconds: { value: BigInt(Math.floor(state.kernel.scheduler.now)) } },
      memory: { workingSetBytes: { value: BigInt(state.memoryOf(container)) } },
    }),
  });
}

function listedSandbox({ id, config, createdAt, ready }: Sandbox): PodSandbox {
  const { metadata, labels, annotations } = config;
  const state = ready ? PodSandboxState.SANDBOX_READY : PodSandboxState.SANDBOX_NOTREADY;
  return { id, metadata, state, createdAt, labels, annotations, runtimeHandler: '' };
}

function listedContainer({
  id,
  sandbox,
  config,
  imageRef,
  state,
  createdAt,
}: Container): ListedContainer {
  const { metadata, image, labels, annotations } = config;
  return {
    id,
    podSandboxId: sandbox.id,
    metadata,
    image,
    imageRef,
    state,
    createdAt,
    labels,
    annotations,
    imageId: '',
  };
}
