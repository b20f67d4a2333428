import { mkdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { askCgroupDriver, type Runtime, RuntimeError } from '@caulk/cri';
import { realEnv } from '@caulk/env/real';
import { measureNode, nodeAddressReader } from '@caulk/node';
import { fullName, isScheduled, type Pod } from '@caulk/pod-spec';
import type { ContainerConfig, PodSandboxConfig } from '@caulk/proto/cri';
import { messageOf, type Scope } from '@caulk/scope';
import { type Service } from '@caulk/service';
import { Reader } from '../pod/objects.js';
import { Refresher, type RefreshService } from '../resources/volumes/refresh.js';
import { supplyVariables } from '../pod/variables.js';
import { warnAbout } from '../pod/events.js';
import { Rejection, WaitingError } from '../pod/waiting.js';
import { readCgroupLayout } from '../resources/cgroups/layout.js';
import { type CgroupDriver, cgroupPath, podCgroupName } from '../resources/cgroups/plan.js';
import {
  hostsMount,
  linkLog,
  messageMount,
  removeInstanceFiles,
  removeLogs,
  restartCountFromLogs,
} from '../resources/hosts-file.js';
import type { NodeFacts } from '../pod/node-facts.js';
import { type PodIdentity, PodPaths } from '../pod/paths.js';
import { PodCgroups } from './pod-cgroups.js';
import type { ContainerInstance, ContainerRequest, PodHost, PodRun } from './pod-host.js';
import { PodRecords } from './pod-records.js';
import { askWhyNoCdi, hasRecursiveReadOnly, hasStrictGroups } from '../runtime/features.js';
import { ifPresent } from './system/files.js';
import { readMachine } from './system/machine.js';
import { removeTree } from '../resources/mounts.js';
import { readNodeDns } from '../resources/dns.js';
import { readTerminationMessage } from '../resources/termination-message.js';
import { checkMachineCanHonour, lacksSeLinux } from '../admission/machine.js';
import { cdiNamesOf, toContainerConfig } from '../cri/container.js';
import { podDns, wantsClusterDns } from '../cri/dns.js';
import { containerEnvironment } from '../cri/environment.js';
import { podHugePages } from '../cri/resources.js';
import { toSandboxConfig } from '../cri/sandbox.js';
import { volumeMounts } from '../resources/volumes/container-mounts.js';
import { Turns } from '../resources/volumes/turns.js';
import {
  prepareVolumes,
  refreshVolumes,
  removeVolumes,
  unmountVolumes,
  type VolumeContext,
} from '../resources/volumes/volumes.js';

const SWEEP_WAIT_MS = 600_000;

export type HostService = RefreshService & Pick<Service, 'stateDir'>;

interface Opened {
  node: NodeFacts;
  records: PodRecords;
  cgroups: PodCgroups;
}

/** Keeps the first success. A failure is tried again by the next caller. */
function remembered<T>(load: () => Promise<T>): () => Promise<T> {
  let result: Promise<T> | undefined;
  return () =>
    (result ??= load().catch((error: unknown) => {
      result = undefined;
      throw error;
    }));
}

/** Gives a failure the reason that the pod's status shows. The runtime's own are the caller's. */
async function waitingAs<T>(reason: string, scope: Scope, work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    scope.throwIfAborted();
    if (error instanceof WaitingError || error instanceof RuntimeError) throw error;
    throw new WaitingError(reason, messageOf(error));
  }
}

export class LinuxPodHost implements PodHost {
  readonly terminationMessage = readTerminationMessage;
  readonly #service: HostService;
  readonly #runtime: Runtime;
  readonly #nodeIPs: () => string[];
  readonly #refresher: Refresher;
  readonly #writes = new Turns();
  readonly #opened = remembered(() => this.#open());
  #driver = remembered(() => this.#askDriver());
  /** The removals that a sweep has under way, by UID. Each takes its own entry out. */
  readonly #sweeping = new Map<string, Promise<unknown>>();

  constructor(service: HostService, runtime: Runtime) {
    this.#service = service;
    this.#runtime = runtime;
    this.#refresher = new Refresher(service);
    this.#nodeIPs = nodeAddressReader(realEnv, service.config);
  }

  get nodeIPs(): readonly string[] {
    return this.#nodeIPs();
  }

  async admitPod(scope: Scope, pod: Pod): Promise<void> {
    const { node } = await this.#opened();
    if (podHugePages(pod).size > 0) {
      node.machine.hugePages = measureNode(realEnv, node.config).hugePages;
    }
    checkMachineCanHonour(node, pod);
    const strict = pod.spec.securityContext?.supplementalGroupsPolicy === 'Strict';
    if (strict && !(await hasStrictGroups(scope, this.#runtime))) {
      throw new Rejection(
        'SupplementalGroupsPolicyNotSupported',
        'the runtime does not support supplementalGroupsPolicy: Strict: use containerd 2.0 or later',
      );
    }
  }

  forgetRuntime(): void {
    this.#driver = remembered(() => this.#askDriver());
  }

  async preparePod(scope: Scope, { pod }: PodRun): Promise<void> {
    const { config, log } = this.#service;
    const { uid, name, namespace } = pod.metadata;
    const swept = this.#sweeping.get(uid);
    if (swept) await scope.wait(swept, SWEEP_WAIT_MS, 'the removal of an earlier run');
    const { node, records, cgroups } = await this.#opened();
    const paths = this.#paths(pod.metadata);
    const driver = config.cgroupsPerQos ? await this.#driver() : undefined;
    await waitingAs('FailedCreatePodSandBox', scope, async () => {
      const { omitted } = podDns(node, pod, await readNodeDns(config));
      if (omitted.length > 0) {
        log.warn({ pod: fullName(pod) }, `resolv.conf has no room for ${omitted.join(', ')}`);
      }
      // The record is about to name a cgroup in another place.
      if (records.get(uid)?.cgroup?.driver !== driver) await cgroups.remove(scope, uid);
      await records.put({ uid, name, namespace, cgroup: driver && cgroups.describe(driver, pod) });
      await mkdir(paths.directory, { recursive: true, mode: 0o750 });
      await mkdir(paths.logs, { recursive: true, mode: 0o755 });
    });
    if (driver) {
      await waitingAs('FailedCreatePodContainer', scope, () => cgroups.create(scope, driver, pod));
    }
    const volumes = this.#volumeContext(node, pod, new Reader(this.#service, scope, pod));
    await waitingAs('FailedMount', scope, () => prepareVolumes(scope, volumes));
    this.#refresher.notePrepared(uid);
    if (lacksSeLinux(node, pod)) {
      const message = 'seLinuxOptions have no effect, as SELinux is not enabled on the node';
      warnAbout(this.#service, pod, 'SELinuxDisabled', message);
    }
    if (isScheduled(pod) && wantsClusterDns(pod) && config.clusterDns.length === 0) {
      const message = "the pod gets the node's resolver, not the cluster's: set clusterDNS";
      warnAbout(this.#service, pod, 'MissingClusterDNS', message);
    }
  }

  keepVolumesCurrent(scope: Scope, pod: Pod): Promise<void> {
    return this.#refresher.keepCurrent(scope, pod, async (reader) => {
      try {
        const opened = await this.#opened();
        const failures = await refreshVolumes(scope, this.#volumeContext(opened.node, pod, reader));
        await this.#recordIfAdopted(scope, opened, pod);
        return failures;
      } catch (cause) {
        return [new Error(messageOf(cause), { cause })];
      }
    });
  }

  sandboxConfig(podRun: PodRun, attempt: number): Promise<PodSandboxConfig> {
    const { scope, config } = this.#service;
    const { pod } = podRun;
    return waitingAs('FailedCreatePodSandBox', scope, async () => {
      const { node, records } = await this.#opened();
      // A pod that runs stays in the cgroup that it was given.
      const { driver } = records.get(pod.metadata.uid)?.cgroup ?? {};
      return toSandboxConfig(node, podRun, {
        attempt,
        logDirectory: this.#paths(pod.metadata).logs,
        cgroupParent: config.cgroupsPerQos
          ? cgroupPath(driver ?? (await this.#driver()), podCgroupName(config, pod))
          : '',
        dnsConfig: podDns(node, pod, await readNodeDns(config)).dns,
      });
    });
  }

  containerConfig(
    scope: Scope,
    podRun: PodRun,
    request: ContainerRequest,
  ): Promise<ContainerConfig> {
    const { pod } = podRun;
    const { container, restartCount, devices, runtimeHandler } = request;
    return waitingAs('CreateContainerConfigError', scope, async () => {
      const { node } = await this.#opened();
      const paths = this.#paths(pod.metadata);
      const cdiNames = cdiNamesOf(devices);
      if (cdiNames.length > 0) {
        const why = await askWhyNoCdi(scope, this.#runtime);
        if (why) throw new Error(`cannot add ${cdiNames.join(', ')}: ${why}`);
      }
      const podIPs = pod.spec.hostNetwork ? node.nodeIPs : request.podIPs;
      const supplied = await supplyVariables(new Reader(this.#service, scope, pod), container);
      const environment = containerEnvironment(node, pod, container, podIPs, supplied);
      const mounts = [
        ...(await volumeMounts(scope, container, {
          pod,
          paths,
          node,
          environment,
          writes: this.#writes,
          hasRecursiveReadOnly: () => hasRecursiveReadOnly(scope, this.#runtime, runtimeHandler),
        })),
        ...(await hostsMount(node, pod, container, podIPs, paths)),
        await messageMount(node, container, restartCount, paths),
      ];
      await mkdir(paths.containerLogs(container.name), { recursive: true, mode: 0o755 });
      return toContainerConfig(node, podRun, request, environment, mounts);
    });
  }

  containerStarted(pod: Pod, container: ContainerInstance): Promise<void> {
    return linkLog(this.#paths(pod.metadata), container);
  }

  removeContainerFiles(pod: Pod, container: ContainerInstance): Promise<void> {
    return removeInstanceFiles(this.#paths(pod.metadata), container);
  }

  nextRestartCount(pod: Pod, containerName: string): Promise<number> {
    return restartCountFromLogs(this.#paths(pod.metadata), containerName);
  }

  releasePod(scope: Scope, pod: Pod): Promise<void> {
    // A cluster keeps finished pods by the thousand, and their data must not fill the disk.
    return this.#release(scope, pod.metadata, isScheduled(pod) ? removeVolumes : unmountVolumes);
  }

  removePod(scope: Scope, pod: Pod): Promise<void> {
    return this.#remove(scope, pod.metadata);
  }

  async sweep(scope: Scope, isKept: (uid: string) => boolean): Promise<void> {
    const { records } = await this.#opened();
    const failures: unknown[] = [];
    for (const record of records.all()) {
      scope.throwIfAborted();
      const { uid } = record;
      if (isKept(uid) || this.#sweeping.has(uid)) continue;
      const removal = this.#remove(scope, record).catch((error: unknown) => failures.push(error));
      this.#sweeping.set(uid, removal);
      await removal;
      this.#sweeping.delete(uid);
    }
    if (failures.length > 0) throw new AggregateError(failures, 'some pods could not be removed');
  }

  async #askDriver(): Promise<CgroupDriver> {
    return (await askCgroupDriver(this.#runtime)) ?? this.#service.config.cgroupDriver;
  }

  async #open(): Promise<Opened> {
    const { scope, config, log, stateDir } = this.#service;
    const layout = await readCgroupLayout(config.hostRoot);
    const nodeIPs = this.#nodeIPs;
    const node: NodeFacts = {
      config,
      machine: await readMachine(config, layout),
      get nodeIPs() {
        return nodeIPs();
      },
    };
    const records = await PodRecords.open(join(stateDir, 'on-node'), log);
    return { node, records, cgroups: new PodCgroups(scope, node, layout, records) };
  }

  /** A kubelet's pod was never prepared here, but its cgroup and files are now Caulk's to remove. */
  async #recordIfAdopted(scope: Scope, { records, cgroups }: Opened, pod: Pod): Promise<void> {
    const { uid, name, namespace } = pod.metadata;
    if (records.get(uid) || !(await ifPresent(stat(this.#paths(pod.metadata).directory)))) return;
    const { cgroupsPerQos } = this.#service.config;
    const driver = cgroupsPerQos ? await scope.wait(this.#driver(), Infinity) : undefined;
    await records.put({ uid, name, namespace, cgroup: driver && cgroups.describe(driver, pod) });
  }

  /** Both steps run, even if the first fails. */
  async #release(
    scope: Scope,
    identity: PodIdentity,
    takeDown: typeof removeVolumes,
  ): Promise<void> {
    const { cgroups } = await this.#opened();
    const outcomes = await Promise.allSettled([
      takeDown(scope, this.#paths(identity)),
      cgroups.remove(scope, identity.uid),
    ]);
    scope.throwIfAborted();
    const failures = outcomes.flatMap((each) =>
      each.status === 'rejected' ? [messageOf(each.reason)] : [],
    );
    if (failures.length > 0) throw new Error(failures.join('; '));
  }

  async #remove(scope: Scope, identity: PodIdentity): Promise<void> {
    const { records } = await this.#opened();
    const paths = this.#paths(identity);
    await this.#release(scope, identity, removeVolumes);
    await removeLogs(paths);
    await removeTree(paths.directory);
    await records.remove(identity.uid);
  }

  #volumeContext(node: NodeFacts, pod: Pod, reader: Reader): VolumeContext {
    return { node, pod, reader, paths: this.#paths(pod.metadata), writes: this.#writes };
  }

  #paths(identity: PodIdentity): PodPaths {
    return new PodPaths(this.#service.config, identity);
  }
}
