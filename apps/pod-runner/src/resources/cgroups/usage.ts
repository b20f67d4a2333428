import { join } from 'node:path';
import type { CgroupUsage, NodeUsage, PodView } from '@caulk/contracts';
import {
  type CgroupLayout,
  deviceOf,
  readBlockDevices,
  readCgroup,
  readCgroupLayout,
  readFilesystem,
  readMachineUsage,
  readNetworkUsage,
  readNodeInfo,
  readSwapBytes,
  readTopology,
  readUsedSwapBytes,
} from '@caulk/node';
import { hasFinished } from '@caulk/pod-spec';
import type { Scope } from '@caulk/scope';
import { askSandboxFacts, type SandboxFacts } from '../../runtime/sandbox-facts.js';
import type { ResourceContext } from '../resource.js';
import { podSubjects, ROOT, sharedSubjects, type Subject } from './subjects.js';

const DISKS_TIMEOUT_MS = 1_000;

/** Reads what cAdvisor would, when it is asked. Between times it keeps only sandboxes' images. */
export class UsageReader {
  readonly #context: Pick<ResourceContext, 'service' | 'runtime' | 'facts'>;
  readonly #layout: CgroupLayout;
  #sandboxes = new Map<string, SandboxFacts>();

  constructor(context: Pick<ResourceContext, 'service' | 'runtime' | 'facts'>) {
    this.#context = context;
    this.#layout = readCgroupLayout(context.service.env, context.service.config.hostRoot);
  }

  async read(scope: Scope, all: readonly PodView[]): Promise<NodeUsage> {
    // A cluster keeps finished pods by the thousand.
    const views = all.filter(({ pod }) => !hasFinished(pod));
    const {
      service: { env, config },
      runtime,
    } = this.#context;
    const ids = views.flatMap(({ sandboxId }) => sandboxId ?? []);
    this.#sandboxes = await askSandboxFacts(scope, runtime, ids, this.#sandboxes);
    const devices = readBlockDevices(env);
    const machine = this.#machine();
    // By path, as a pod and its successor can have one cgroup.
    const cgroups = new Map<string, CgroupUsage>();
    const add = (subject: Subject): void => {
      const usage = this.#usageOf(subject, devices);
      if (usage) cgroups.set(usage.labels.id, usage);
    };
    [ROOT, ...sharedSubjects(config)].forEach(add);
    const host = { disk: env.disk, config, layout: this.#layout };
    for (const view of views) {
      podSubjects(host, view, this.#sandboxes.get(view.sandboxId ?? '')).forEach(add);
      // The reads block, and probes must not wait for all of them.
      await scope.sleep(0);
    }
    const root = cgroups.get(ROOT.labels.id);
    if (root) {
      this.#addMachineTo(root, machine.figures);
      // The other figures need neither the runtime nor the disk.
      const disks = await scope.wait(this.#disks(devices), DISKS_TIMEOUT_MS).catch(() => []);
      for (const [name, space] of disks) root.devices[name] = { ...root.devices[name], ...space };
    }
    return { machine, cgroups: [...cgroups.values()] };
  }

  #usageOf(
    { labels, startedAt, isSandbox }: Subject,
    devices: Map<string, string>,
  ): CgroupUsage | undefined {
    const { env } = this.#context.service;
    const reading = readCgroup(env, this.#layout, labels.id);
    if (!reading) return undefined;
    const [pid] = reading.pids;
    const named = [...reading.diskIo].flatMap(([number, io]) => {
      const name = devices.get(number);
      return name ? [[name, io] as const] : [];
    });
    return {
      labels,
      figures: {
        ...reading.figures,
        last_seen: Math.floor(env.clock.now() / 1000),
        ...(startedAt && { start_time_seconds: Math.floor(startedAt / 1000) }),
      },
      devices: Object.fromEntries(named),
      interfaces: isSandbox && pid ? readNetworkUsage(env, pid) : {},
    };
  }

  /** The root cgroup stands for the machine. */
  #addMachineTo(root: CgroupUsage, size: Record<'memory_bytes' | 'swap_bytes', number>): void {
    const { env } = this.#context.service;
    root.interfaces = readNetworkUsage(env, 'self');
    root.figures = {
      memory_swap: readUsedSwapBytes(env),
      ...root.figures,
      start_time_seconds: readMachineUsage(env).startTime / 1000,
      spec_memory_limit_bytes: size.memory_bytes,
      spec_memory_swap_limit_bytes: size.swap_bytes,
    };
  }

  /** Only the node's own disks: a pod's volume may hang. */
  async #disks(devices: Map<string, string>): Promise<[string, Record<string, number>][]> {
    const {
      service: { env, config },
      facts,
    } = this.#context;
    const images = await facts.imageDirectory();
    const paths = [config.hostRoot, config.rootDir, join(config.hostRoot, images ?? '')];
    const disks: [string, Record<string, number>][] = [];
    for (const path of paths) {
      const name = devices.get((await deviceOf(env.disk, path)) ?? '');
      const space = name && readFilesystem(env, path);
      if (!space) continue;
      disks.push([
        name,
        {
          fs_usage_bytes: space.usedBytes,
          fs_limit_bytes: space.capacityBytes,
          fs_inodes_total: space.inodes,
          fs_inodes_free: space.inodesFree,
        },
      ]);
    }
    return disks;
  }

  #machine(): {
    labels: Record<string, string>;
    figures: Record<
      `cpu_${'cores' | 'physical_cores' | 'sockets'}` | 'memory_bytes' | 'swap_bytes',
      number
    >;
  } {
    const { env, config } = this.#context.service;
    const { bootID = '', machineID = '', systemUUID = '' } = readNodeInfo(env, config);
    const { cpus } = readTopology(env, config.hostRoot);
    return {
      labels: { boot_id: bootID, machine_id: machineID, system_uuid: systemUUID },
      figures: {
        cpu_cores: cpus.length,
        cpu_physical_cores: new Set(cpus.map(({ core }) => core)).size,
        cpu_sockets: new Set(cpus.map(({ socket }) => socket)).size,
        memory_bytes: env.machine.memoryBytes(),
        swap_bytes: Number(readSwapBytes(env)),
      },
    };
  }
}
